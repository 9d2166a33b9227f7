#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace moat {

// Where experts come from. Several threads may read at once.
class ExpertSource {
 public:
  virtual ~ExpertSource() = default;

  // That can be read apart, and together fill ExpertShape's layout.
  virtual int32_t parts() const = 0;
  // Writes one part where it belongs in `expert`. `room` is the calling thread's own, to use as it likes.
  virtual void read(int32_t key, int32_t part, std::byte* expert, std::vector<std::byte>& room) const = 0;
};

}  // namespace moat

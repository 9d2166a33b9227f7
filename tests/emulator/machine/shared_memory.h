#pragma once

#include <span>
#include <vector>

#include "base/types.h"

namespace moat::emulator {

// As fp32, bf16 and FP8 it is NaN.
inline constexpr std::byte kPoison{0xff};

// Shared memory, for the length of one launch. `__shared__` stands for `thread_local`, which gathers all such variables
// in the program's thread-local block, where they can be poisoned. The block is put back as it was afterwards.
class SharedMemory {
 public:
  explicit SharedMemory(int64_t dynamic_bytes);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  void poison();
  std::byte* dynamic() const { return dynamic_.data(); }
  bool holds(const void* address, int64_t bytes) const;
  bool was_overrun() const;

 private:
  std::span<std::byte> static_;
  std::vector<std::byte> saved_;
  std::vector<std::byte> storage_;
  std::span<std::byte> dynamic_;
};

}  // namespace moat::emulator

#pragma once

#include <vector>

#include "ops/device.h"

namespace moat::gpu {

// Page-locked memory that uploads pass through, so that the caller need not wait for the stream to reach them.
class UploadRing {
 public:
  explicit UploadRing(Device& device);

  // Room for at least one of the bytes, and as many as fit. It stays untouched until the stream has passed the work
  // queued before the next call.
  std::span<std::byte> take(int64_t bytes);

 private:
  Buffer memory_;
  std::vector<std::unique_ptr<Event>> segment_copied_;
  int64_t segment_ = 0;
  int64_t used_bytes_ = 0;  // of that segment
};

}  // namespace moat::gpu

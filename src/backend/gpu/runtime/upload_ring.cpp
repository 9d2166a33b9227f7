#include "backend/gpu/runtime/upload_ring.h"

#include <algorithm>

namespace moat::gpu {
namespace {

constexpr int64_t kSegments = 16;
constexpr int64_t kSegmentBytes = 2 * kMiB;
constexpr int64_t kAlignment = 256;

}  // namespace

UploadRing::UploadRing(Device& device) : memory_(device.allocate_host(kSegments * kSegmentBytes)) {
  for (int64_t i = 0; i < kSegments; ++i) segment_copied_.push_back(device.make_event());
}

std::span<std::byte> UploadRing::take(int64_t bytes) {
  if (used_bytes_ == kSegmentBytes) {
    segment_copied_[segment_]->record();
    segment_ = (segment_ + 1) % kSegments;
    segment_copied_[segment_]->wait();
    used_bytes_ = 0;
  }
  const int64_t taken = std::min(bytes, kSegmentBytes - used_bytes_);
  const std::span room(memory_.data() + segment_ * kSegmentBytes + used_bytes_, taken);
  used_bytes_ += round_up(taken, kAlignment);
  return room;
}

}  // namespace moat::gpu

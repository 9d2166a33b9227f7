#include "store/expert_memory.h"

#include <algorithm>

namespace moat {
namespace {

// From this size a host's buffer has pages of its own, which placing and pinning need.
constexpr int64_t kLeastBytes = 2 * kMiB;

}  // namespace

ExpertMemory::ExpertMemory(Device& host, std::span<const NumaNode> nodes, int32_t slots, int64_t slot_bytes)
    : slots_(slots), slot_bytes_(slot_bytes) {
  if (slots == 0) return;
  const int64_t bytes = std::max(ceil_div(slots, std::ssize(nodes)) * slot_bytes, kLeastBytes);
  for (const NumaNode& node : nodes) {
    place_on(node, {by_node_.emplace_back(host.allocate(bytes)).data(), static_cast<size_t>(bytes)});
  }
}

bool ExpertMemory::pin(Device& gpu) {
  for (const Buffer& memory : by_node_) pins_.push_back(gpu.pin({memory.data(), static_cast<size_t>(memory.bytes())}));
  return std::ranges::all_of(pins_, [](const Buffer& pin) { return pin.data() != nullptr; });
}

}  // namespace moat

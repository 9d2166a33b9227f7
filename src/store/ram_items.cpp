#include "store/ram_items.h"

#include <algorithm>

#include "ops/reference/host_device.h"

namespace moat {
namespace {

constexpr int64_t kBlockBytes = 64 * kMiB;
// So that a block shares none of the system's pages with other memory, which would be pinned with it.
constexpr int64_t kHugePageBytes = 2 * kMiB;

}  // namespace

RamItems::RamItems(ItemLayout layout, int32_t count, Device& device)
    : layout_(std::move(layout)),
      count_(count),
      block_items_(static_cast<int32_t>(ceil_div(kBlockBytes, std::max<int64_t>(layout_.mean_bytes(), 1)))),
      device_(device),
      is_gpu_(device.info().is_gpu),
      blocks_(ceil_div(count, block_items_)) {}

std::span<std::byte> RamItems::at(int32_t item) {
  if (layout_.bytes(item) == 0) return {};
  const int32_t first = item / block_items_ * block_items_;
  Block& block = blocks_.at(item / block_items_);
  const std::lock_guard lock(block.mutex);
  if (block.memory.data() == nullptr) {
    const int64_t bytes = layout_.offset(std::min(first + block_items_, count_)) - layout_.offset(first);
    block.memory = HostDevice({}).allocate(round_up(bytes, kHugePageBytes));
    const std::span memory(block.memory.data(), block.memory.bytes());
    if (is_gpu_) {
      // Otherwise the driver would take the page faults, under a lock that launches need.
      std::ranges::fill(memory, std::byte{});
      block.pin = device_.pin(memory);
    }
  }
  return {block.memory.data() + layout_.offset(item) - layout_.offset(first), static_cast<size_t>(layout_.bytes(item))};
}

}  // namespace moat

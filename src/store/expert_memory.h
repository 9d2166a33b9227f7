#pragma once

#include <vector>

#include "ops/device.h"
#include "store/numa.h"

namespace moat {

// Slots of host memory, dealt to the NUMA nodes in turn.
class ExpertMemory {
 public:
  ExpertMemory(Device& host, std::span<const NumaNode> nodes, int32_t slots, int64_t slot_bytes);

  // Best once it is filled, since pinning finds missing pages on one thread. Returns whether all of it is pinned.
  bool pin(Device& gpu);

  int32_t slots() const { return slots_; }
  int32_t node_of(int32_t slot) const { return slot % static_cast<int32_t>(by_node_.size()); }
  std::byte* data(int32_t slot) const {
    return by_node_[node_of(slot)].data() + slot / std::ssize(by_node_) * slot_bytes_;
  }

 private:
  int32_t slots_;
  int64_t slot_bytes_;
  std::vector<Buffer> by_node_;
  std::vector<Buffer> pins_;
};

}  // namespace moat

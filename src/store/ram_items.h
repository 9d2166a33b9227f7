#pragma once

#include <mutex>

#include "ops/device.h"
#include "store/item_layout.h"

namespace moat {

// Pages or states in host memory. Pinning all of it could delay the start by a minute, so it is taken a block at a
// time, as items are first used. Any thread may call it.
class RamItems {
 public:
  RamItems(ItemLayout layout, int32_t count, Device& device);

  const ItemLayout& layout() const { return layout_; }
  // Throws an InputError if the host has no memory left.
  std::span<std::byte> at(int32_t item);

 private:
  struct Block {
    std::mutex mutex;
    Buffer memory;
    Buffer pin;
  };

  ItemLayout layout_;
  int32_t count_;
  int32_t block_items_;
  Device& device_;
  bool is_gpu_;
  std::vector<Block> blocks_;
};

}  // namespace moat

#pragma once

#include <span>
#include <vector>

#include "ops/cache_array.h"
#include "ops/communicator.h"

namespace moat {

// Pages, or recurrent states. On the device an item is spread over the layers' arrays. In RAM and on disk it is one run
// of bytes, the layers in order, and items follow each other with no gaps.
class ItemLayout {
 public:
  ItemLayout(std::span<const CacheArray> arrays, Shard stripe);

  int64_t offset(int32_t item) const;
  int64_t bytes(int32_t item) const { return offset(item + 1) - offset(item); }
  int64_t mean_bytes() const { return whole_bytes_ + ceil_div(striped_bytes_, stripe_.count); }
  // The item's parts on the device, in order, with a row for each layer.
  std::vector<Matrix<std::byte>> parts(int32_t item) const;

 private:
  // Like arrays at even distances, which one copy can serve.
  struct Group {
    Matrix<std::byte> first_item;
    bool is_striped = false;
  };

  Shard stripe_;
  std::vector<Group> groups_;
  int64_t whole_bytes_ = 0;
  int64_t striped_bytes_ = 0;
};

}  // namespace moat

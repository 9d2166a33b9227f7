#include "store/item_layout.h"

namespace moat {

ItemLayout::ItemLayout(std::span<const CacheArray> arrays, Shard stripe) : stripe_(stripe) {
  for (const CacheArray& array : arrays) {
    (array.is_striped ? striped_bytes_ : whole_bytes_) += array.item_bytes;
    if (!groups_.empty() && groups_.back().is_striped == array.is_striped) {
      Matrix<std::byte>& group = groups_.back().first_item;
      if (group.rows == 1) group.stride = array.data - group.data;
      if (group.cols == array.item_bytes && array.data - group.data == group.rows * group.stride) {
        ++group.rows;
        continue;
      }
    }
    groups_.push_back({dense_matrix(array.data, 1, array.item_bytes), array.is_striped});
  }
}

int64_t ItemLayout::offset(int32_t item) const {
  return item * whole_bytes_ + ceil_div(item - stripe_.rank, stripe_.count) * striped_bytes_;
}

std::vector<Matrix<std::byte>> ItemLayout::parts(int32_t item) const {
  std::vector<Matrix<std::byte>> parts;
  for (auto [part, is_striped] : groups_) {
    if (is_striped && item % stripe_.count != stripe_.rank) continue;
    part.data += int64_t{is_striped ? item / stripe_.count : item} * part.cols;
    parts.push_back(part);
  }
  return parts;
}

}  // namespace moat

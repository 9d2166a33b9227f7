#include "model/stage_crossing.h"

#include <algorithm>

namespace moat {

void cross_own(const Pass& pass, Crossing crossing, Matrix<Bf16> values) {
  const std::span<std::byte> bytes =
      std::as_writable_bytes(std::span(values.data, size_t{1} * values.rows * values.cols));
  crossing == Crossing::kSend ? pass.stages->send(bytes) : pass.stages->receive(bytes);
}

// Every rank of a stage has the same values, so each sends only its share, and the next stage gathers them.
void cross_stages(const Pass& pass, Crossing crossing, Matrix<Bf16> values, int64_t piece_values) {
  const int64_t count = values.rows * values.stride;
  for (int64_t first = 0; first < count; first += piece_values) {
    const auto piece =
        dense_matrix(values.data + first, 1, static_cast<int32_t>(std::min(piece_values, count - first)));
    cross_own(pass, crossing, pass.ranks.own_columns(piece));
    if (crossing == Crossing::kReceive) pass.ranks.all_gather(piece);
  }
}

}  // namespace moat

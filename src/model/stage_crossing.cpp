#include "model/stage_crossing.h"

#include <algorithm>

namespace moat {

// Every rank of a stage has the same values, so each sends only its share, and the next stage gathers them.
void cross_stages(const Pass& pass, Crossing crossing, Matrix<Bf16> values, int64_t piece_values) {
  const int64_t count = values.rows * values.stride;
  for (int64_t first = 0; first < count; first += piece_values) {
    const auto piece =
        dense_matrix(values.data + first, 1, static_cast<int32_t>(std::min(piece_values, count - first)));
    const Matrix<Bf16> own = pass.ranks.own_columns(piece);
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(own.data, own.cols));
    if (crossing == Crossing::kSend) {
      pass.stages->send(bytes);
    } else {
      pass.stages->receive(bytes);
      pass.ranks.all_gather(piece);
    }
  }
}

}  // namespace moat

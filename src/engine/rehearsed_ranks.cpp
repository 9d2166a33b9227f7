#include "engine/rehearsed_ranks.h"

#include <cmath>

namespace moat {
namespace {

struct Timing {
  int64_t bytes;
  double seconds;
};
constexpr Timing kSmall{16 * kKiB, 3.5e-6};
constexpr Timing kMedium{kMiB, 13.1e-6};
constexpr Timing kLarge{128 * kMiB, 562e-6};

double on_line(Timing from, Timing to, int64_t bytes) {
  return std::lerp(from.seconds, to.seconds,
                   static_cast<double>(bytes - from.bytes) / static_cast<double>(to.bytes - from.bytes));
}

}  // namespace

double all_reduce_seconds(int64_t bytes) {
  if (bytes <= kSmall.bytes) return kSmall.seconds;
  return bytes <= kMedium.bytes ? on_line(kSmall, kMedium, bytes) : on_line(kMedium, kLarge, bytes);
}

double all_gather_seconds(int64_t bytes) { return (kSmall.seconds + all_reduce_seconds(bytes)) / 2; }

void RehearsedRanks::all_reduce(Matrix<Bf16> values) {
  ops_->fake_collective({.seconds = all_reduce_seconds(int64_t{values.rows} * values.cols * int64_t{sizeof(Bf16)})});
}

void RehearsedRanks::gather_bytes(Matrix<std::byte> values) {
  // A rehearsal is rank 0, whose shard comes first.
  const Matrix<std::byte> own = own_columns(values);
  ops_->fake_collective({own, values.column_range(own.cols, values.cols - own.cols),
                         all_gather_seconds(int64_t{values.rows} * values.cols)});
}

}  // namespace moat

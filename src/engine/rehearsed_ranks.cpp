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

constexpr double kNodeLatencySeconds = 20e-6;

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

double node_link_seconds(double bytes, const RehearsalOptions& options) {
  return kNodeLatencySeconds + 8 * bytes / options.link_bits_per_second;
}

double RehearsedRanks::crossing_seconds(int64_t bytes, int32_t times) const {
  const int32_t nodes = ceil_div(shard_.count, options_.node_ranks);
  return nodes == 1 ? 0 : node_link_seconds(static_cast<double>(times * bytes) * (nodes - 1) / nodes, options_);
}

void RehearsedRanks::all_reduce(Matrix<Bf16> values) {
  const int64_t bytes = int64_t{values.rows} * values.cols * int64_t{sizeof(Bf16)};
  ops_->fake_collective({.seconds = all_reduce_seconds(bytes) + crossing_seconds(bytes, 2)});
}

void RehearsedRanks::gather_bytes(Matrix<std::byte> values) {
  // A rehearsal is rank 0, whose shard comes first.
  const Matrix<std::byte> own = own_columns(values);
  const int64_t bytes = int64_t{values.rows} * values.cols;
  ops_->fake_collective({own, values.column_range(own.cols, values.cols - own.cols), half_seconds(bytes)});
}

void RehearsedRanks::sum_own_rows(Matrix<Bf16> values) {
  ops_->fake_collective({.seconds = half_seconds(int64_t{values.rows} * values.cols * int64_t{sizeof(Bf16)})});
}

// Exact copies of a row would all choose the same experts, which flatters the speed. So each is shifted a little more.
void RehearsedRanks::gather_rows(Matrix<Bf16> values) {
  constexpr int32_t kShiftBytes = 16;
  const int32_t bytes = values.rows * values.cols * int32_t{sizeof(Bf16)};
  const int32_t own_bytes = bytes / shard_.count;
  const auto all = dense_matrix(reinterpret_cast<std::byte*>(values.data), 1, bytes);
  ops_->fake_collective({all.column_range(kShiftBytes, own_bytes - kShiftBytes),
                         all.column_range(own_bytes, bytes - own_bytes), half_seconds(bytes)});
}

void RehearsedStages::receive(std::span<std::byte> bytes) {
  hold(std::ssize(bytes), placement_.stage.rank);
  ops_->fill_random({bytes.data(), std::ssize(bytes) / 2, FillType::kBf16, -1, 1});
}

void RehearsedStages::hold(int64_t bytes, int32_t receiving_stage) {
  const int32_t ranks = placement_.shard.count;
  const bool leaves_node =
      (receiving_stage - 1) * ranks / options_.node_ranks != receiving_stage * ranks / options_.node_ranks;
  const double node_bytes = static_cast<double>(bytes) * std::min(ranks, options_.node_ranks);
  ops_->fake_collective(
      {.seconds = all_gather_seconds(bytes) + (leaves_node ? node_link_seconds(node_bytes, options_) : 0)});
}

}  // namespace moat

// Places proposals with one warp, whose lanes take turns at the sequences. Each proposal has a distinct priority, and
// bisection finds the bar that just as many reach as there are rows to spare.
#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

__device__ void estimate_survival(const PlaceProposalsArgs& args, int sequence) {
  float product = 1;
  for (int j = 0; j < args.proposals.cols; ++j) {
    if (args.rehearsed_survival != nullptr) {
      product = args.rehearsed_survival[j];
    } else {
      product *= fmaxf(sigmoid(args.confidence.at(sequence, j) + args.confidence_bias), 0);
    }
    args.survival.at(sequence, j) = product;
  }
}

__device__ int proposals_reaching(const PlaceProposalsArgs& args, int sequence, uint64_t bar) {
  int count = 0;
  for (int j = 0; j < args.sequences[sequence].rows - 1; ++j) {
    const uint32_t tie_breaker = ~(static_cast<uint32_t>(j) << 28 | sequence);
    const uint64_t priority = uint64_t{__float_as_uint(args.survival.at(sequence, j))} << 32 | tie_breaker;
    count += priority >= bar ? 1 : 0;
  }
  return count;
}

__device__ uint64_t find_bar(const PlaceProposalsArgs& args, int spare_rows) {
  const auto count_reaching = [&](uint64_t bar) {
    int count = 0;
    for (int i = lane_index(); i < args.proposals.rows; i += kWarpSize) count += proposals_reaching(args, i, bar);
    return warp_sum(count);
  };
  uint64_t bar = 0;
  int reaching = count_reaching(bar);
  for (uint64_t bit = uint64_t{1} << 63; bit != 0 && reaching > spare_rows; bit /= 2) {
    const int count = count_reaching(bar | bit);
    if (count < spare_rows) continue;
    bar |= bit;
    reaching = count;
  }
  return bar;
}

__global__ void place_proposals_kernel(PlaceProposalsArgs args) {
  begin_kernel();
  const int sequences = args.proposals.rows;
  int real_sequences = 0;
  for (int i = lane_index(); i < sequences; i += kWarpSize) {
    if (args.sequences[i].slot == kNone) continue;
    estimate_survival(args, i);
    ++real_sequences;
  }
  const uint64_t bar = find_bar(args, *args.row_budget - warp_sum(real_sequences));

  int next_row = 0;
  for (int first = 0; first < sequences; first += kWarpSize) {
    const int i = first + lane_index();
    const int rows = i < sequences && args.sequences[i].slot != kNone ? 1 + proposals_reaching(args, i, bar) : 0;
    const int end_row = next_row + warp_prefix_sum(rows);
    next_row = shuffle(end_row, kWarpSize - 1);
    if (i >= sequences) continue;
    args.sequences[i].first_row = end_row - rows;
    args.sequences[i].rows = rows;
    for (int j = 1; j < rows; ++j) args.tokens[end_row - rows + j] = max(args.proposals.at(i, j - 1), 0);
  }
}

}  // namespace

void PortableOps::place_proposals(const PlaceProposalsArgs& args) {
  note_kernel("place_proposals", "portable");
  launch(gpu(), place_proposals_kernel, {.block = {kWarpSize}}, args);
}

}  // namespace moat::gpu

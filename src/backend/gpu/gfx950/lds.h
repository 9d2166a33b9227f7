#pragma once

#include "backend/gpu/gfx950/instructions.h"

// How operands reach the matrix cores, most of them through the LDS.
namespace moat::gpu::gfx950 {

inline constexpr int kPanelColumns = 64;
inline constexpr int kCopyRows = 8;  // of a panel, in one copy
inline constexpr int kOperandColumns = 32;

// Neither a copy nor a batch of loads can leave a lane out cheaply, so past a row's end it reads these.
__device__ const Operand kZeros[1] = {};
__device__ __forceinline__ const void* or_zeros(const Bf16* row, int column, int columns) {
  return column < columns ? static_cast<const void*>(row + column) : kZeros;
}

// The sigmoids of four values.
__device__ __forceinline__ Quad load_gates(const Bf16* gates) {
  const Quad x = widen_bf16(load<HalfOperand>(gates));
  return Quad{fast_sigmoid(x[0]), fast_sigmoid(x[1]), fast_sigmoid(x[2]), fast_sigmoid(x[3])};
}

// The row, of kCopyRows, and the first column that this lane fetches in a copy.
__device__ __forceinline__ int copied_row() { return lane_index() / 8; }
__device__ __forceinline__ int copied_column() { return ((lane_index() % 8) ^ (copied_row() & 6)) * kVectorValues; }

// Rows of 64 bf16 values, each a whole cache line to fetch. A row's 16-byte pieces are permuted so that neither kind of
// read has a bank conflict. A copy lands in order of lane, so it is the source that is permuted.
template <int kRows>
struct Panel {
  Operand pieces[kRows][8];

  __device__ __forceinline__ static int place(int row, int piece) { return piece ^ (row & 6); }

  // `source` is at this lane's copied_row() and copied_column().
  __device__ __forceinline__ void copy(int first_row, const void* source) { copy_to_lds(pieces[first_row], source); }

  // 16 rows from a multiple of 16, and the first or second half of the columns.
  __device__ __forceinline__ Operand operand(int first_row, int half) const {
    return pieces[first_row + group_lane()][place(group_lane(), 4 * half + lane_group())];
  }

  // The transpose of 32 rows and one quarter of the columns. A lane's eight rows are those that it holds of two sums:
  // 4 lane_group() onwards, and the same 16 further on.
  __device__ __forceinline__ Operand transposed_operand(int first_row, int quarter) const {
    const int row = 4 * lane_group() + group_lane() / 4;
    const Operand* piece = &pieces[first_row + row][place(row, 2 * quarter + group_lane() / 2 % 2)];
    const HalfOperand* low = reinterpret_cast<const HalfOperand*>(piece) + group_lane() % 2;
    return join(read_transposed(low), read_transposed(low + kTile * sizeof(pieces[0]) / sizeof(HalfOperand)));
  }
};

// Calls use(step, stage) for each step, once the whole block's fetch(step, stage) has landed, and keeps the other
// stages on their way meanwhile. In a fetch, a wave starts at least kCopies copies. There is always a step 0, since a
// way round the loop makes the compiler keep a second copy of the sums.
template <int kCopies, typename Stage, int kStages, typename Fetch, typename Use>
__device__ __forceinline__ void pipeline(Stage (&stages)[kStages], int steps, Fetch fetch, Use use) {
  steps = max(steps, 1);
  for (int step = 0; step < min(steps, kStages - 1); ++step) fetch(step, stages[step]);
  int vacant = kStages - 1;
  for (int step = 0; step < steps; ++step) {
    if (step + kStages - 2 < steps) {
      wait_for_copies<(kStages - 2) * kCopies>();
    } else {
      wait_for_copies<0>();
    }
    __syncthreads();
    if (step + kStages - 1 < steps) fetch(step + kStages - 1, stages[vacant]);
    vacant = vacant == kStages - 1 ? 0 : vacant + 1;
    use(step, stages[vacant]);
  }
}

// Calls use(i, read(i)) for each i, with the reads kAhead in front, which hides the LDS's latency.
template <int kCount, int kAhead, typename Read, typename Use>
__device__ __forceinline__ void read_ahead(Read read, Use use) {
  Operand ring[kAhead];
#pragma unroll
  for (int i = -kAhead; i < kCount; ++i) {
    if (i >= 0) use(i, ring[i % kAhead]);
    if (i + kAhead < kCount) ring[(i + kAhead) % kAhead] = read(i + kAhead);
    keep_loads_together();
  }
}

// Blocks are dealt in turn to eight dies, each with an L2 cache of its own. This renumbers them so that each `run` of
// consecutive numbers shares a die.
__device__ __forceinline__ int block_by_die(int run) {
  constexpr int kDies = 8;
  const int block = static_cast<int>(blockIdx.x);
  const int round_start = block - block % (kDies * run);
  if (round_start + kDies * run > static_cast<int>(gridDim.x)) return block;
  return round_start + block % kDies * run + (block - round_start) / kDies;
}

}  // namespace moat::gpu::gfx950

#pragma once

#include "backend/gpu/cuda/fine_mma.h"
#include "backend/gpu/cuda/ptx.h"
#include "backend/gpu/portable/kda_math.h"

// Chunked KDA prefill. With G the running sum of g within a chunk, and a row of Q, K and V for each token:
//   T = (I + diag(beta) strictly_lower((K e^G) (K e^-G)^T))^-1 diag(beta)
//   M = lower((Q e^G) (K e^-G)^T)
//   U = T (V - (K e^G) S);   O = (Q e^G) S + M U;   S = diag(e^G_last) S + (K e^(G_last - G))^T U
// Only the last line depends on earlier chunks. prepare_chunks does the rest for all chunks at once, and leaves it in
// the order of scan_chunks' mma operands, so that the scan does nothing but load and multiply.
//
// Operands are fp16, which costs no more than bf16 and rounds an eighth as much. Keys and queries are at most 1; what
// underflows is lost beside the output norm's epsilon; and a value too large for fp16 ends as NaN, which fails its
// request. Only e^-G needs a wide range, so the two products with it are in tf32.
namespace moat::gpu::kda {

inline constexpr int kChunkTokens = 16;
static_assert(kPageTokens % kChunkTokens == 0);

// e^G and e^-G must stay well inside the range of a float, which ends near e^87.
inline bool suits_chunks(float decay_bound) { return decay_bound < 0 && decay_bound * kChunkTokens >= -80; }

// An mma spreads a matrix over eight quads of four lanes.
__device__ __forceinline__ int quad() { return lane_index() / 4; }
__device__ __forceinline__ int quad_lane() { return lane_index() % 4; }

// A sum may take its terms in any order. So a lane supplies 16 adjacent bytes of a band of 32 columns, as they lie in
// memory, and nothing needs transposing.
inline constexpr int kBandColumns = 32;
inline constexpr int kBands = kKdaDim / kBandColumns;
__device__ __forceinline__ int band_column(int band) { return band * kBandColumns + quad_lane() * kVectorValues; }

// sum[16, 8] += a b^T over one band. A quad supplies rows `quad` and `quad + 8` of a, and row `quad` of b.
__device__ __forceinline__ void mma_band(float (&sum)[4], uint4 a_low, uint4 a_high, uint4 b) {
  mma_bf16(sum, {a_low.x, a_high.x, a_low.y, a_high.y}, b.x, b.y);
  mma_bf16(sum, {a_low.z, a_high.z, a_low.w, a_high.w}, b.z, b.w);
}

// Tokens are dealt to two halves of eight, such that a product's columns give a lane tokens 4 quad_lane + (0 to 3).
__device__ __forceinline__ int token_of(int half, int index) { return index / 2 * 4 + 2 * half + index % 2; }

// [band][half][lane]: a band of token_of(half, quad).
using TokenRows = uint4[kBands][2][kWarpSize];

// The value columns that one warp of the scan owns.
inline constexpr int kSliceValues = 16;
inline constexpr int kSlices = kKdaDim / kSliceValues;

// What every slice needs.
struct ChunkKeys {
  TokenRows keys;     // K e^G
  TokenRows queries;  // Q e^G / sqrt(128)
  // K e^(G_last - G), by [band][pair][lane]: the lane's four tokens of key 4 quad + 2 pair of the band, then of the
  // next.
  uint4 final_keys[kBands][2][kWarpSize];
  // T and M, by lane: the lane's four columns of row token_of(0, quad), then of row token_of(1, quad).
  uint4 solver[kWarpSize];
  uint4 attention[kWarpSize];
  float decay[kKdaDim];  // e^G_last
};

// One head of one chunk. Tokens past a sequence's end have no decay and a beta of 0, so they change nothing.
struct alignas(128) Chunk {
  ChunkKeys keys;
  uint4 values[kSlices][kWarpSize];  // values 2 quad and 2 quad + 1 of the slice, for each of the lane's four tokens
  int32_t first_row;
  int32_t rows;  // 0 if the slot is not used
};

// Chunks lie by [head][slot]. A sequence's slots follow from its own entry, at the cost of one spare slot for each.
MOAT_HOST_DEVICE inline int32_t chunk_slots(const KdaArgs& args) {
  return args.rows / kChunkTokens + args.sequences.count;
}
__device__ __forceinline__ int32_t first_chunk_slot(const KdaArgs& args, int sequence) {
  return (args.sequences.entries[sequence].first_row - args.first_row) / kChunkTokens + sequence;
}

// Four channels of a token's input to the convolution. Tokens before 0 come from the initial state.
__device__ __forceinline__ uint2 conv_input(const KdaArgs& args, const Sequence& sequence, int token, int part,
                                            int head, int channel) {
  if (token >= 0) return load4(&args.qkv.at(sequence.first_row + token, qkv_column(args, part, head, channel)));
  if (sequence.initial_state == kNone) return {0, 0};
  return load4(&head_state(args, sequence.initial_state, head).window[kWindow + token][part][channel]);
}

void prepare_chunks(const Gpu& gpu, const KdaArgs& args, Chunk* chunks);
// Writes the outputs, the state and any snapshot.
void scan_chunks(const Gpu& gpu, const KdaArgs& args, const Chunk* chunks);

}  // namespace moat::gpu::kda

#pragma once

#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/kda_chunking.h"

// Chunked KDA prefill, by the equations of cuda/kda_chunk.h and in its precisions, but with fp32 where that has tf32.
// prepare_chunks leaves each chunk as the scan's operands, in order of lane.
//
// A band is 32 channels. A lane's eight channels of a band are those that it holds of two sums, 4 lane_group() onwards
// and the same 16 further on, so the state goes from sums to operands without leaving the lane.
namespace moat::gpu::gfx950 {

inline constexpr int kKdaBands = kKdaDim / kOperandColumns;
inline constexpr int kKdaTiles = kKdaDim / kTile;

// What the scan needs for any value column.
struct ChunkKeys {
  Operand keys[kKdaBands][kWarpSize];        // K e^G: a token's channels
  Operand queries[kKdaBands][kWarpSize];     // Q e^G / sqrt(128), likewise
  Operand final_keys[kKdaBands][kWarpSize];  // K e^(G_last - G): four tokens of a channel in each of the band's tiles
  Operand mixers[kWarpSize];                 // four columns of a row of T, then of M
  Quad decay[kKdaDim / 4];                   // e^G_last
  int32_t first_row;
  int32_t rows;  // 0 if the slot is not used
  std::byte padding[504];
};
static_assert(sizeof(ChunkKeys) % sizeof(Operand[kWarpSize]) == 0);

// One head of one chunk. Tokens past a sequence's end have no decay and a beta of 0, so they change nothing.
struct Chunk {
  ChunkKeys keys;
  Quad values[kKdaTiles][kWarpSize];  // four tokens of a value column
};

void prepare_chunks(const Gpu& gpu, const KdaArgs& args, Chunk* chunks);

}  // namespace moat::gpu::gfx950

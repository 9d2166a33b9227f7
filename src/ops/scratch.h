#pragma once

#include "ops/experts.h"
#include "ops/kda.h"

// How much working memory ops may use. The sizes hold for every back end, so that memory can be planned without one.
// A caller reserves the largest that applies.
namespace moat {

// Any op may use this much, and fits its splitting to it.
inline constexpr int64_t kBaseScratchBytes = 64 * kMiB;

// Each chosen expert's inner and output rows, and the lists that group them by expert.
inline int64_t experts_scratch_bytes(const ExpertShape& shape, int64_t rows, int64_t chosen) {
  return kBaseScratchBytes + rows * chosen * (2 * (int64_t{shape.inner} + shape.width) + 32);
}

// What chunked prefill prepares for its scan. Each sequence may end in a part of a chunk.
inline int64_t kda_scratch_bytes(int64_t heads, int64_t rows, int64_t sequences) {
  return kBaseScratchBytes + heads * (rows + sequences * kPageTokens) * 16 * kKdaDim;
}

}  // namespace moat

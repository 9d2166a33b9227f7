#pragma once

#include "ops/probe/batch.h"
#include "ops/probe/case.h"

namespace moat::probe {

// With a `query_width` of 0 there is no low-rank query.
Case mla_store_case(const BatchShape& batch, CacheType type, int32_t query_width);
Case mla_absorb_case(int32_t rows, int32_t heads);
Case mla_attend_case(const BatchShape& batch, int32_t heads, CacheType type = CacheType::kBf16);
Case mla_output_case(int32_t rows, int32_t heads, bool gated = true);
// Gathers the rows of the batch's first sequence.
Case mla_gather_case(const BatchShape& batch, CacheType type);

// One call of mla_attend_slice for each slice of the context and the rows, which are already expanded.
struct MlaSlicesShape {
  int32_t heads = 1;
  int32_t context = 0;
  int32_t rows = 0;
  int32_t slice_tokens = 0;  // 0 for one slice
  bool gated = true;
  int32_t watched_rows = 0;      // spread evenly, up to the last; 0 for all
  bool skips_unwatched = false;  // computes those rows alone, one at a time
};
Case mla_attend_slice_case(const MlaSlicesShape& shape);

}  // namespace moat::probe

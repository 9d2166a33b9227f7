#pragma once

#include "ops/probe/batch.h"
#include "ops/probe/case.h"

namespace moat::probe {

struct GqaShape {
  int32_t heads = 1;  // when storing, 0 for no query
  int32_t kv_heads = 1;
  int32_t head_dim = 64;
  BatchShape batch;
};

// Every other row is rotated as if it came a million tokens later.
Case gqa_store_case(const GqaShape& shape, bool normed);
Case gqa_attend_case(const GqaShape& shape, bool causal = true);

}  // namespace moat::probe

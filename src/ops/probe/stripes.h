#pragma once

#include "ops/probe/batch.h"
#include "ops/probe/case.h"

namespace moat::probe {

// The first `stepping` sequences step, and the rest are prefill chunks. Only a batch with none of those has padding.
Case stripe_batch_case(const BatchShape& shape, int32_t stepping, Shard stripe);
// Rows take turns at which ranks hold their tokens. What the others give is NaN.
Case weigh_stripe_case(int32_t rows, int32_t heads, Shard stripe);

}  // namespace moat::probe

#pragma once

#include "ops/probe/case.h"

namespace moat::probe {

Case fill_random_case(FillType type, int32_t count);
// If `in_place`, the shard is the first columns of the gathered matrix.
Case fake_collective_case(int32_t rows, int32_t shard_bytes, int32_t ranks, bool in_place);

}  // namespace moat::probe

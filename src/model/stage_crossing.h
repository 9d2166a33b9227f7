#pragma once

#include "model/pass.h"

namespace moat {

enum class Crossing { kReceive, kSend };

// Carries a dense matrix from one stage of a pipeline to the rank in the same place of the next.
void cross_own(const Pass& pass, Crossing crossing, Matrix<Bf16> values);

// The same for one that every rank has, `piece_values` at a time.
void cross_stages(const Pass& pass, Crossing crossing, Matrix<Bf16> values, int64_t piece_values);

}  // namespace moat

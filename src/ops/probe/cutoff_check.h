#pragma once

#include <span>

#include "ops/probe/case.h"

namespace moat::probe {

// Holds a cutoff to the contract of find_cutoffs, since rounding can move top_p's and min_p's edge by a token. The
// logits must have a finite maximum and no NaN.
Fault check_cutoff(std::span<const float> logits, const Sampler& sampler, const Cutoff& cutoff);

}  // namespace moat::probe

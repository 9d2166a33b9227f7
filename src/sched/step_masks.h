#pragma once

#include "grammar/grammar.h"
#include "sched/step_plan.h"

namespace moat {

// Sets the masks of a sequence's draws, from `first_draw` on: the next token's, and one after each proposal up to the
// first that the grammar forbids, which its own mask makes sure is rejected. The matcher is left where it was.
void add_masks(Matcher& matcher, std::span<const TokenId> proposals, int32_t first_draw, StepMasks& masks);

}  // namespace moat

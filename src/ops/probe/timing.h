#pragma once

#include "ops/probe/case.h"

namespace moat::probe {

// The median time of `issue`, replayed many times over from a graph, so neighbours overlap as they do in a model.
// Its argument goes round from 0 to copies - 1.
double seconds_per_call(Device& device, int copies, const std::function<void(int copy)>& issue);

// Enough copies of the inputs to miss the L2 cache, unless they are as small as a few rows of activations, which a
// model finds there too.
int copies_to_miss_the_cache(const Case& subject);

// Goes round that many.
double seconds_per_run(const Case& subject, Backend& backend);

}  // namespace moat::probe

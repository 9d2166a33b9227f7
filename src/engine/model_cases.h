#pragma once

#include <vector>

#include "engine/deployment.h"
#include "ops/probe/case.h"

namespace moat {

// A case for each op that a deployment uses, for decode and for prefill, at its own widths. Counts that do not decide
// the kernel are cut, so that the scalar reference takes seconds.
std::vector<probe::Case> model_cases(const Deployment& deployment, CacheType cache_type);

// The same less sampling, which has portable kernels only; and the counts of rows at which a GPU changes to another
// kernel, which the reference is too slow for.
std::vector<probe::Case> start_up_cases(const Deployment& deployment, CacheType cache_type);

// The ops that take most of the time, as large as they are under load, so that their speed means something.
std::vector<probe::Case> load_cases(const Deployment& deployment, CacheType cache_type);

// The ops that have a choice of kernels, at their whole shapes, for each count of rows that gets an entry in the table.
std::vector<probe::Case> tuning_cases(const Deployment& deployment);

}  // namespace moat

#pragma once

#include <vector>

#include "engine/deployment.h"
#include "ops/probe/case.h"

namespace moat {

// A case for each op that a deployment uses, for decode and for prefill, at its own widths. Counts that do not decide
// the kernel are cut, so that the scalar reference takes seconds.
std::vector<probe::Case> model_cases(const Deployment& deployment, CacheType cache_type);

}  // namespace moat

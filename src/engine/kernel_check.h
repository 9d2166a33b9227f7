#pragma once

#include <string>
#include <vector>

#include "engine/deployment.h"
#include "ops/cluster.h"

namespace moat {

// If the back end has a TwinnedOps, compares each fast kernel with its portable twin at the model's own widths, and
// gives the families of ops that disagree. With `require_fast_kernels`, throws an InputError instead, as it then does
// for a shape that no fast kernel takes.
std::vector<std::string> find_wrong_kernels(const Deployment& deployment, const EngineOptions& options,
                                            Backend& backend);

// Puts each op that is wrong on any rank on its portable kernel for good, and gives their number. Every rank calls it,
// before it loads weights. It may change `backend.ops`.
int32_t settle_kernels(const Deployment& deployment, const EngineOptions& options, Backend& backend, Cluster* cluster);

}  // namespace moat

#pragma once

#include <string>
#include <vector>

#include "engine/deployment.h"
#include "ops/ops.h"

namespace moat {

// If the back end has a TwinnedOps, compares each fast kernel with its portable twin at the model's own widths, and
// gives the families of ops that disagree. With `require_fast_kernels`, throws an InputError instead, as it then does
// for a shape that no fast kernel takes.
std::vector<std::string> find_wrong_kernels(const Deployment& deployment, const EngineOptions& options,
                                            Backend& backend);

// Puts these ops on their portable kernels for good. It must precede the loading of weights, and it may change
// `backend.ops`.
void replace_kernels(const std::vector<std::string>& ops, Backend& backend);

}  // namespace moat

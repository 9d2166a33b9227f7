#pragma once

#include <memory>

#include "engine/generator.h"
#include "engine/options.h"
#include "ops/ops.h"

namespace moat {

// Loads the model, reserves all memory, warms up and starts the step loop, which stops when the result is destroyed.
// Throws an InputError for a bad checkpoint or one that does not fit.
std::unique_ptr<Generator> start_engine(const EngineOptions& options, Backend backend);

}  // namespace moat

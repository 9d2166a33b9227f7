#pragma once

#include <memory>

#include "engine/generator.h"
#include "engine/options.h"
#include "ops/cluster.h"

namespace moat {

// Loads the model, reserves all memory, warms up and starts the step loop, which stops when the result is destroyed.
// Throws an InputError for a bad checkpoint or one that does not fit.
std::unique_ptr<Generator> start_engine(const EngineOptions& options, Backend backend, Cluster* cluster = nullptr);

// What every rank of a cluster but the first does in place of start_engine: loads its part of the model and runs the
// first rank's plans. It returns when that rank's engine is destroyed.
void follow_engine(const EngineOptions& options, Backend backend, Cluster& cluster);

}  // namespace moat

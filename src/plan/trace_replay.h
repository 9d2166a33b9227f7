#pragma once

#include <filesystem>

#include "plan/work.h"

namespace moat::plan {

// Runs a Mooncake trace through moat's scheduler at its own times, with the prefix cache on the device alone and with
// each tier below it, and returns a table of the hit rates. Throws an InputError if the deployment does not fit.
std::string describe_trace_replay(const Setup& setup, const std::filesystem::path& trace, const Factors& factors);

}  // namespace moat::plan

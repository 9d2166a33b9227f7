#pragma once

#include <iosfwd>
#include <span>

#include "ops/probe/candidates.h"
#include "ops/probe/timing.h"

namespace moat {

// For each case, puts in `table`, which is `tested`'s, the fastest candidate that agrees with `trusted`, and prints a
// line. True if every candidate agrees.
bool tune_kernels(std::span<const probe::Case> cases, KernelTable& table, Backend& tested, Backend& trusted,
                  std::ostream& out, const probe::Timer& timer = probe::seconds_per_call);

}  // namespace moat

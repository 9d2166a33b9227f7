#pragma once

#include "ops/ops.h"

namespace moat::test {

// The CPU's kernels behind a stream that runs nothing until the host waits for it, and then no more than it must. So a
// host that reuses memory too soon, or reads a result too early, gets wrong values every time. Of the ops, only those
// that experts in tiers use are held back.
Backend make_late_gpu();

}  // namespace moat::test

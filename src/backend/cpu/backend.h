#pragma once

#include "ops/ops.h"

namespace moat {

// With 0 threads, as many as the process may use. Kernels take the processor's best instruction set, unless
// MOAT_CPU_TARGET names another.
Backend make_cpu_backend(int threads);

}  // namespace moat

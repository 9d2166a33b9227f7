#pragma once

#include "ops/ops.h"

namespace moat::bench {

// A back end that gives every product to cuBLASLt, and fuses nothing.
Backend make_blas_peer();

}  // namespace moat::bench

#pragma once

#include "ops/ops.h"

namespace moat {

// The scalar reference as a back end: slow, on one thread, and what the others are checked against.
Backend make_reference_backend();

}  // namespace moat

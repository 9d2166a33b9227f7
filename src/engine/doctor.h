#pragma once

#include <iosfwd>

#include "engine/options.h"
#include "ops/ops.h"

namespace moat {

// Names the device, and the kernel that each op uses at the model's shapes, checks each against the scalar
// reference and times it. With no model path, the shapes are those of one rank of K3 among eight. True if every op
// agrees.
bool run_doctor(const EngineOptions& options, Backend backend, std::ostream& out);

}  // namespace moat

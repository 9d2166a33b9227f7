#pragma once

#include "backend/gpu/gpu.h"
#include "ops/kda.h"

namespace moat::gpu::sm90 {

// Returns whether it took the step, which it does if each of a head's blocks can have an SM.
bool try_kda_step(const Gpu& gpu, const KdaArgs& args);

}  // namespace moat::gpu::sm90

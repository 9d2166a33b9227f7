#pragma once

#include "backend/gpu/gpu.h"
#include "ops/dense.h"

namespace moat::gpu::sm90 {

bool cluster_residual_suits(const Gpu& gpu, const ResidualArgs& args);
void cluster_residual(const Gpu& gpu, const ResidualArgs& args);

}  // namespace moat::gpu::sm90

#pragma once

#include "backend/gpu/gpu.h"
#include "ops/experts.h"

namespace moat::gpu::sm90 {

bool grouped_experts_suit(const ExpertShape& shape);

// As its namesake in cuda/expert_kernels.h.
void grouped_experts(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch);

}  // namespace moat::gpu::sm90

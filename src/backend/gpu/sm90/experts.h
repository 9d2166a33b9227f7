#pragma once

#include "backend/gpu/portable/expert_choice.h"

namespace moat::gpu::sm90 {

inline bool takes_widths(const ExpertShape& shape) { return shape.width % 64 == 0 && shape.inner % 64 == 0; }

// As its namesake in cuda/expert_kernels.h.
void add_grouped_experts(const ExpertsArgs& args, ExpertKernels& kernels);

void add_streamed_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels);

}  // namespace moat::gpu::sm90

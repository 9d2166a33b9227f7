#pragma once

#include "backend/gpu/portable/expert_choice.h"

// The ways to run experts packed as in expert_tiles.h. Each function adds those of its kernels that can take `args`.
namespace moat::gpu {

// These read an expert once for each row that chose it, in two launches.
void add_direct_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels);

// These read an expert once for a group of rows. The streamed ones are faster, but need sm_90 or later, MXFP4, and
// widths that are multiples of 64.
void add_streamed_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels);
void add_grouped_experts(const ExpertsArgs& args, ExpertKernels& kernels);

}  // namespace moat::gpu

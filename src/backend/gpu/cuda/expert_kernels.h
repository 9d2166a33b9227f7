#pragma once

#include "backend/gpu/gpu.h"
#include "ops/experts.h"

// The ways to run experts packed as in expert_tiles.h. `scratch` has the size that experts_scratch_bytes gives.
namespace moat::gpu {

// On average, rounded down.
inline int rows_per_expert(const ExpertsArgs& args) { return args.ids.rows * args.ids.cols / args.expert_count; }

// Reads an expert once for each row that chose it, in two launches. Returns false, having done nothing, if the shape
// needs more shared memory than the GPU has.
bool try_direct_experts(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch);

// Reads an expert once for a group of rows.
void grouped_experts(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch);

}  // namespace moat::gpu

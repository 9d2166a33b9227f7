#pragma once

#include <vector>

#include "backend/gpu/gpu.h"
#include "ops/experts.h"
#include "ops/kernel_table.h"

namespace moat::gpu {

// One way to run the whole op. `scratch` has the size that experts_scratch_bytes gives.
struct ExpertKernel {
  std::string_view name;
  void (*run)(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) = nullptr;
};
using ExpertKernels = std::vector<ExpertKernel>;

// The widths are the bits of a weight, an expert's two sizes, and the experts that there are and that a row takes.
inline KernelShape kernel_shape(const ExpertsArgs& args) {
  const int32_t bits = args.shape.format == ExpertFormat::kBf16 ? 16 : 4;
  return {"experts", {bits, args.shape.width, args.shape.inner, args.expert_count, args.ids.cols}, args.ids.rows};
}

// On average, rounded down.
inline int rows_per_expert(const ExpertsArgs& args) { return args.ids.rows * args.ids.cols / args.expert_count; }

}  // namespace moat::gpu

// Chooses the kernels for the routed experts.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/sm90/experts.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

// The best on an H200.
std::string_view built_in_choice(const Gpu& gpu, const ExpertsArgs& args, bool use_sm90) {
  const int rows = rows_per_expert(args);
  if (args.ids.rows <= 3) return "mma direct";
  if (args.shape.format == ExpertFormat::kBf16) return rows < 8 ? "mma grouped 16" : "mma grouped 64";
  // Every tile of tokens costs time even when it is empty, so the fewest serve until some experts need two groups.
  // With few groups, small blocks with deep rings keep more bytes in flight.
  if (args.ids.rows * args.ids.cols < gpu.sm_count * 7 / 8) return "mma grouped 8 deep";
  if (rows < 4) return "mma grouped 8";
  if (rows < 13) return "mma grouped 16";
  if (rows < 24) return "mma grouped 32";
  return use_sm90 && sm90::takes_widths(args.shape) ? "wgmma grouped" : "mma grouped 64";
}

}  // namespace

void CudaOps::experts(const ExpertsArgs& args) {
  ExpertKernels kernels;
  add_grouped_experts(args, kernels);
  add_direct_experts(gpu(), args, kernels);
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_) sm90::add_grouped_experts(args, kernels);
  }
  const ExpertKernel kernel = table_->choose(kernel_shape(args), kernels, built_in_choice(gpu(), args, use_sm90_));
  note_kernel("experts", kernel.name);
  kernel.run(gpu(), args, scratch(experts_scratch_bytes(args.shape, args.ids.rows, args.ids.cols)));
}

}  // namespace moat::gpu

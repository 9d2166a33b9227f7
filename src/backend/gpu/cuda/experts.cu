// Chooses the kernels for the routed experts.
#include <algorithm>

#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/sm90/experts.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

// Every tile of tokens costs time even when it is empty, so the fewest serve until some experts need two groups.
std::string_view best_grouped(const Gpu& gpu, const ExpertsArgs& args) {
  const int rows = rows_per_expert(args);
  if (args.shape.format == ExpertFormat::kBf16) return rows < 8 ? "mma grouped 16" : "mma grouped 64";
  // With few groups, small blocks with deep rings keep more bytes in flight.
  if (args.ids.rows * args.ids.cols < gpu.sm_count * 7 / 8) return "mma grouped 8 deep";
  if (rows < 4) return "mma grouped 8";
  if (rows < 13) return "mma grouped 16";
  return rows < 24 ? "mma grouped 32" : "mma grouped 64";
}

// The best on an H200, of those in `kernels`.
std::string_view built_in_choice(const Gpu& gpu, const ExpertsArgs& args, const ExpertKernels& kernels) {
  const int rows = rows_per_expert(args);
  const std::pair<bool, std::string_view> preferences[] = {
      {args.ids.rows <= 2, "mma direct"}, {args.ids.rows * args.ids.cols <= gpu.sm_count, "mma streamed 8 long"},
      {rows < 3, "mma streamed 8"},       {rows < 10, "mma streamed 16"},
      {rows >= 56, "wgmma grouped"},      {rows >= 36, "wgmma streamed 56"},
      {rows >= 16, "wgmma streamed 48"},  {rows < 26, "mma streamed 32"},
      {true, "mma streamed 64"}};
  for (const auto& [suits, name] : preferences) {
    if (suits && std::ranges::count(kernels, name, &ExpertKernel::name) > 0) return name;
  }
  return best_grouped(gpu, args);
}

}  // namespace

void CudaOps::experts(const ExpertsArgs& args) {
  ExpertKernels kernels;
  add_grouped_experts(args, kernels);
  add_streamed_experts(gpu(), args, kernels);
  add_direct_experts(gpu(), args, kernels);
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_) sm90::add_streamed_experts(gpu(), args, kernels);
    if (use_sm90_) sm90::add_grouped_experts(args, kernels);
  }
  const ExpertKernel kernel = table_->choose(kernel_shape(args), kernels, built_in_choice(gpu(), args, kernels));
  note_kernel("experts", kernel.name);
  kernel.run(gpu(), args, scratch(experts_scratch_bytes(args.shape, args.ids.rows, args.ids.cols)));
}

}  // namespace moat::gpu

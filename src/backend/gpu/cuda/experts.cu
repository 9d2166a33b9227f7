// Chooses the kernels for the routed experts.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/expert_kernels.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

constexpr int kMaxDirectRows = 2;

}  // namespace

void CudaOps::experts(const ExpertsArgs& args) {
  std::byte* memory = scratch(experts_scratch_bytes(args.shape, args.ids.rows, args.ids.cols));
  if (args.ids.rows <= kMaxDirectRows && try_direct_experts(gpu(), args, memory)) {
    note_kernel("experts", "mma direct");
    return;
  }
  note_kernel("experts", "mma grouped");
  grouped_experts(gpu(), args, memory);
}

}  // namespace moat::gpu

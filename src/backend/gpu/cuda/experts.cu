// Chooses the kernels for the routed experts.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/sm90/experts.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

constexpr int kMaxDirectRows = 3;
constexpr int kMinWgmmaRowsPerExpert = 24;

}  // namespace

void CudaOps::experts(const ExpertsArgs& args) {
  std::byte* memory = scratch(experts_scratch_bytes(args.shape, args.ids.rows, args.ids.cols));
  if (args.ids.rows <= kMaxDirectRows && try_direct_experts(gpu(), args, memory)) {
    note_kernel("experts", "mma direct");
    return;
  }
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_ && rows_per_expert(args) >= kMinWgmmaRowsPerExpert && sm90::grouped_experts_suit(args.shape)) {
      note_kernel("experts", "wgmma grouped");
      sm90::grouped_experts(gpu(), args, memory);
      return;
    }
  }
  note_kernel("experts", "mma grouped");
  grouped_experts(gpu(), args, memory);
}

}  // namespace moat::gpu

// Chooses the kernels for KDA.
#include "backend/gpu/sm90/kda.h"

#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/evict_first.h"
#include "backend/gpu/cuda/kda_projection.h"
#include "backend/gpu/portable/kda_recurrent.h"
#include "backend/gpu/portable/kda_step.h"

namespace moat::gpu {

void CudaOps::kda_step(const KdaArgs& args) {
  using namespace kda;
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_ && sm90::try_kda_step(gpu(), args)) {
      note_kernel("kda_step", "sm90 cluster");
      return;
    }
  }
  note_kernel("kda_step", "mma recurrent");
  const int32_t rows = most_step_rows(args);
  // Single rows gain from a third block on an SM, and several from more warps.
  if (rows == 1) return launch_step<MmaProjection<128>, 1, 8, EvictFirstAccess>(gpu(), args);
  if (rows <= kUsualStepRows) return launch_step<MmaProjection<256>, kUsualStepRows, 4>(gpu(), args);
  launch_step<MmaProjection<256>, 1 + kMaxProposals, 4>(gpu(), args);
}

void CudaOps::kda_prefill(const KdaArgs& args) {
  if (!kda::suits_chunks(args.weights.decay_bound)) {
    note_kernel("kda_prefill", "mma recurrent", /*is_fallback=*/true);
    kda::launch_recurrent<kda::MmaProjection<kda::kRecurrentThreads>>(gpu(), args);
    return;
  }
  note_kernel("kda_prefill", "mma chunked");
  auto* chunks = reinterpret_cast<kda::Chunk*>(scratch(kda::chunk_slots(args) * sizeof(kda::Chunk) * args.heads));
  kda::prepare_chunks(gpu(), args, chunks);
  kda::scan_chunks(gpu(), args, chunks);
}

}  // namespace moat::gpu

#include "backend/cpu/cpu_ops.h"

namespace moat::cpu {
namespace {

template <typename Walk>
void for_each_head(const Kernels& kernels, ThreadPool& pool, const KdaArgs& args, const Walk& walk) {
  const Work work{2.0 * sizeof(KdaState) * args.sequences.count * args.heads,
                  9.0 * kKdaDim * kKdaDim * args.rows * args.heads};
  pool.for_each(args.sequences.count * args.heads, work, [&](int32_t task) {
    const Sequence& sequence = args.sequences.entries[task / args.heads];
    const int32_t head = task % args.heads;
    if (sequence.slot == kNone) return;
    walk(reference::KdaWalk(args, sequence, head),
         [&](const reference::KdaToken& token, KdaState& state, const Bf16* gate, Bf16* out) {
           kernels.kda_advance(args, head, token, state, gate, out);
         });
  });
}

}  // namespace

void CpuOps::kda_step(const KdaArgs& args) {
  note("kda_step");
  for_each_head(kernels_, pool_, args, [](const reference::KdaWalk& walk, const auto& advance) { walk.step(advance); });
}

void CpuOps::kda_prefill(const KdaArgs& args) {
  note("kda_prefill");
  for_each_head(kernels_, pool_, args,
                [](const reference::KdaWalk& walk, const auto& advance) { walk.prefill(advance); });
}

}  // namespace moat::cpu

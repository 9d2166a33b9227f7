#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/thread_pool.h"
#include "ops/reference/reference.h"

namespace moat::cpu {

// A product's task is one panel of inputs by this many rows of the weight.
inline constexpr int32_t kTaskColumns = 32;

class CpuOps final : public Ops {
 public:
  CpuOps(const Kernels& kernels, int threads) : kernels_(kernels), pool_(threads) {}

  void linear(const LinearArgs& args) override { linears({&args, 1}); }
  void linears(std::span<const LinearArgs> products) override;
  void gather_rows(const GatherRowsArgs& args) override { reference::gather_rows(args); }
  void rms_norm(const RmsNormArgs& args) override;
  void glu(const GluArgs& args) override;
  void residual(const ResidualArgs& args) override;

  void route(const RouteArgs& args) override;
  void pack_experts(const PackExpertsArgs& args) override;
  void experts(const ExpertsArgs& args) override;
  void mix_rows(const MixRowsArgs& args) override;

  void kda_step(const KdaArgs& args) override;
  void kda_prefill(const KdaArgs& args) override;

  void mla_store(const MlaStoreArgs& args) override;
  void mla_absorb(const MlaAbsorbArgs& args) override;
  void mla_attend(const MlaAttendArgs& args) override;
  void mla_output(const MlaOutputArgs& args) override;
  void mla_gather(const MlaGatherArgs& args) override;
  void mla_attend_slice(const MlaAttendSliceArgs& args) override;

  void gqa_store(const GqaStoreArgs& args) override;
  void gqa_attend(const GqaAttendArgs& args) override;

  void adjust_logits(const AdjustLogitsArgs& args) override;
  void mask_logits(const MaskLogitsArgs& args) override;
  void find_cutoffs(const FindCutoffsArgs& args) override;
  void draw(const DrawArgs& args) override;
  void score(const ScoreArgs& args) override;

  void stripe_batch(const StripeBatchArgs& args) override { reference::stripe_batch(args); }
  void weigh_stripe(const WeighStripeArgs& args) override { reference::weigh_stripe(args); }

  void assign_pages(const AssignPagesArgs& args) override { reference::assign_pages(args); }
  void begin_step(const BeginStepArgs& args) override { reference::begin_step(args); }
  void place_proposals(const PlaceProposalsArgs& args) override { reference::place_proposals(args); }
  void finish_step(const FinishStepArgs& args) override { reference::finish_step(args); }

  void fill_random(const FillRandomArgs& args) override;
  void fake_collective(const FakeCollectiveArgs& args) override { reference::fake_collective(args); }

 private:
  void note(std::string_view op) { note_kernel(op, kernels_.name); }
  std::span<std::byte> all_scratch() const { return {scratch(kMiB), static_cast<size_t>(scratch_bytes())}; }

  const Kernels kernels_;
  ThreadPool pool_;
};

}  // namespace moat::cpu

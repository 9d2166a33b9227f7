#pragma once

#include "backend/gpu/gpu.h"
#include "ops/ops.h"

namespace moat::gpu {

// A kernel for every primitive, on any vendor's GPU. Each member is defined beside its kernels.
class PortableOps : public Ops {
 public:
  explicit PortableOps(const Gpu& gpu) : gpu_(gpu) {}

  void linear(const LinearArgs& args) override;
  void gather_rows(const GatherRowsArgs& args) override;
  void rms_norm(const RmsNormArgs& args) override;
  void glu(const GluArgs& args) override;
  void glu_and_norm(const GluArgs& glu_part, const RmsNormArgs& norm_part) override;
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

  void stripe_batch(const StripeBatchArgs& args) override;
  void weigh_stripe(const WeighStripeArgs& args) override;

  void assign_pages(const AssignPagesArgs& args) override;
  void begin_step(const BeginStepArgs& args) override;
  void place_proposals(const PlaceProposalsArgs& args) override;
  void finish_step(const FinishStepArgs& args) override;

  void fill_random(const FillRandomArgs& args) override;
  void fake_collective(const FakeCollectiveArgs& args) override;

 protected:
  const Gpu& gpu() const { return gpu_; }
  void use_stream(void* stream) { gpu_.stream = stream; }

 private:
  Gpu gpu_;
};

}  // namespace moat::gpu

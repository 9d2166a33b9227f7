#include "ops/reference/backend.h"

#include "ops/reference/host_device.h"
#include "ops/reference/reference.h"

namespace moat {
namespace {

class ReferenceOps final : public Ops {
 public:
  void linear(const LinearArgs& args) override { reference::linear(args); }
  void gather_rows(const GatherRowsArgs& args) override { reference::gather_rows(args); }
  void rms_norm(const RmsNormArgs& args) override { reference::rms_norm(args); }
  void glu(const GluArgs& args) override { reference::glu(args); }
  void residual(const ResidualArgs& args) override { reference::residual(args); }
  void route(const RouteArgs& args) override { reference::route(args); }
  void pack_experts(const PackExpertsArgs& args) override { reference::pack_experts(args); }
  void experts(const ExpertsArgs& args) override { reference::experts(args); }
  void mix_rows(const MixRowsArgs& args) override { reference::mix_rows(args); }
  void kda_step(const KdaArgs& args) override { reference::kda_step(args); }
  void kda_prefill(const KdaArgs& args) override { reference::kda_prefill(args); }
  void mla_store(const MlaStoreArgs& args) override { reference::mla_store(args); }
  void mla_absorb(const MlaAbsorbArgs& args) override { reference::mla_absorb(args); }
  void mla_attend(const MlaAttendArgs& args) override { reference::mla_attend(args); }
  void mla_output(const MlaOutputArgs& args) override { reference::mla_output(args); }
  void mla_gather(const MlaGatherArgs& args) override { reference::mla_gather(args); }
  void mla_attend_slice(const MlaAttendSliceArgs& args) override { reference::mla_attend_slice(args); }
  void gqa_store(const GqaStoreArgs& args) override { reference::gqa_store(args); }
  void gqa_attend(const GqaAttendArgs& args) override { reference::gqa_attend(args); }
  void adjust_logits(const AdjustLogitsArgs& args) override { reference::adjust_logits(args); }
  void mask_logits(const MaskLogitsArgs& args) override { reference::mask_logits(args); }
  void find_cutoffs(const FindCutoffsArgs& args) override { reference::find_cutoffs(args); }
  void draw(const DrawArgs& args) override { reference::draw(args); }
  void score(const ScoreArgs& args) override { reference::score(args); }
  void stripe_batch(const StripeBatchArgs& args) override { reference::stripe_batch(args); }
  void weigh_stripe(const WeighStripeArgs& args) override { reference::weigh_stripe(args); }

  void assign_pages(const AssignPagesArgs& args) override { reference::assign_pages(args); }
  void begin_step(const BeginStepArgs& args) override { reference::begin_step(args); }
  void place_proposals(const PlaceProposalsArgs& args) override { reference::place_proposals(args); }
  void finish_step(const FinishStepArgs& args) override { reference::finish_step(args); }
  void fill_random(const FillRandomArgs& args) override { reference::fill_random(args); }
  void fake_collective(const FakeCollectiveArgs& args) override { reference::fake_collective(args); }
};

}  // namespace

Backend make_reference_backend() {
  const DeviceInfo info{
      .backend = "reference", .name = "scalar reference", .bytes_per_second = 2e9, .flops_per_second = 2e9};
  return {std::make_unique<HostDevice>(info), std::make_unique<ReferenceOps>()};
}

}  // namespace moat

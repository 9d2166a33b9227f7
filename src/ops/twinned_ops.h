#pragma once

#include <set>
#include <string>

#include "ops/ops.h"

namespace moat {

// Fast kernels and their portable twins, on one device. Each op runs on the fast ones until it is replaced.
class TwinnedOps : public Ops {
 public:
  TwinnedOps(std::unique_ptr<Ops> fast, std::unique_ptr<Ops> portable)
      : fast_(std::move(fast)), portable_(std::move(portable)) {}

  // Ops that stand or fall together have one name: a fused op goes with the primitive whose kernels it shares, and
  // pack_experts with experts, since only the kernel that a layout was made for can read it.
  static std::string_view family(std::string_view op);

  // Do this before packing any experts that are to be kept.
  void replace(std::string_view op) { replaced_.emplace(family(op)); }
  void restore(std::string_view op) { replaced_.erase(std::string(family(op))); }
  bool is_replaced(std::string_view op) const { return replaced_.contains(family(op)); }

  // Leaves this unusable.
  std::unique_ptr<Ops> release_fast() { return std::move(fast_); }

  void linear(const LinearArgs& args) override { call("linear", &Ops::linear, args); }
  void gather_rows(const GatherRowsArgs& args) override { call("gather_rows", &Ops::gather_rows, args); }
  void rms_norm(const RmsNormArgs& args) override { call("rms_norm", &Ops::rms_norm, args); }
  void glu(const GluArgs& args) override { call("glu", &Ops::glu, args); }
  void residual(const ResidualArgs& args) override { call("residual", &Ops::residual, args); }
  void route(const RouteArgs& args) override { call("route", &Ops::route, args); }
  void pack_experts(const PackExpertsArgs& args) override { call("pack_experts", &Ops::pack_experts, args); }
  void experts(const ExpertsArgs& args) override { call("experts", &Ops::experts, args); }
  void mix_rows(const MixRowsArgs& args) override { call("mix_rows", &Ops::mix_rows, args); }
  void kda_step(const KdaArgs& args) override { call("kda_step", &Ops::kda_step, args); }
  void kda_prefill(const KdaArgs& args) override { call("kda_prefill", &Ops::kda_prefill, args); }
  void mla_store(const MlaStoreArgs& args) override { call("mla_store", &Ops::mla_store, args); }
  void mla_absorb(const MlaAbsorbArgs& args) override { call("mla_absorb", &Ops::mla_absorb, args); }
  void mla_attend(const MlaAttendArgs& args) override { call("mla_attend", &Ops::mla_attend, args); }
  void mla_output(const MlaOutputArgs& args) override { call("mla_output", &Ops::mla_output, args); }
  void mla_gather(const MlaGatherArgs& args) override { call("mla_gather", &Ops::mla_gather, args); }
  void mla_attend_slice(const MlaAttendSliceArgs& args) override {
    call("mla_attend_slice", &Ops::mla_attend_slice, args);
  }
  void stripe_batch(const StripeBatchArgs& args) override { call("stripe_batch", &Ops::stripe_batch, args); }
  void weigh_stripe(const WeighStripeArgs& args) override { call("weigh_stripe", &Ops::weigh_stripe, args); }
  void gqa_store(const GqaStoreArgs& args) override { call("gqa_store", &Ops::gqa_store, args); }
  void gqa_attend(const GqaAttendArgs& args) override { call("gqa_attend", &Ops::gqa_attend, args); }
  void adjust_logits(const AdjustLogitsArgs& args) override { call("adjust_logits", &Ops::adjust_logits, args); }
  void mask_logits(const MaskLogitsArgs& args) override { call("mask_logits", &Ops::mask_logits, args); }
  void find_cutoffs(const FindCutoffsArgs& args) override { call("find_cutoffs", &Ops::find_cutoffs, args); }
  void draw(const DrawArgs& args) override { call("draw", &Ops::draw, args); }
  void score(const ScoreArgs& args) override { call("score", &Ops::score, args); }
  void assign_pages(const AssignPagesArgs& args) override { call("assign_pages", &Ops::assign_pages, args); }
  void begin_step(const BeginStepArgs& args) override { call("begin_step", &Ops::begin_step, args); }
  void place_proposals(const PlaceProposalsArgs& args) override {
    call("place_proposals", &Ops::place_proposals, args);
  }
  void finish_step(const FinishStepArgs& args) override { call("finish_step", &Ops::finish_step, args); }
  void fill_random(const FillRandomArgs& args) override { call("fill_random", &Ops::fill_random, args); }
  void fake_collective(const FakeCollectiveArgs& args) override {
    call("fake_collective", &Ops::fake_collective, args);
  }
  void linears(std::span<const LinearArgs> products) override { call("linears", &Ops::linears, products); }
  void glu_and_norm(const GluArgs& glu_part, const RmsNormArgs& norm_part) override {
    call("glu_and_norm", &Ops::glu_and_norm, glu_part, norm_part);
  }

 private:
  template <typename Member, typename... Args>
  void call(std::string_view op, Member member, const Args&... args) {
    Ops& twin = is_replaced(op) ? *portable_ : *fast_;
    twin.set_scratch({scratch(0), static_cast<size_t>(scratch_bytes())});
    (twin.*member)(args...);
    for (const KernelUse& use : twin.take_kernel_uses()) note_kernel(use.op, use.kernel, use.is_fallback);
  }

  std::unique_ptr<Ops> fast_;
  std::unique_ptr<Ops> portable_;
  std::set<std::string, std::less<>> replaced_;
};

}  // namespace moat

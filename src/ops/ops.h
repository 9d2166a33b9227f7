#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ops/dense.h"
#include "ops/device.h"
#include "ops/experts.h"
#include "ops/gqa.h"
#include "ops/kda.h"
#include "ops/mla.h"
#include "ops/rehearsal.h"
#include "ops/sampling.h"
#include "ops/step.h"
#include "ops/stripes.h"

namespace moat {

// The names are string literals.
struct KernelUse {
  std::string_view op;
  std::string_view kernel;
  bool is_fallback = false;  // this back end has a faster kernel, which does not take these arguments
};

// Everything that a model computes. Pointers are the device's, and calls run in order on its stream. An op allocates
// nothing, never waits for the device, and gives the same bits for the same arguments. Each argument struct states its
// op's contract.
class Ops {
 public:
  virtual ~Ops() = default;

  // Primitives have no default bodies, so that a back end which lacks one does not build.
  virtual void linear(const LinearArgs& args) = 0;
  virtual void gather_rows(const GatherRowsArgs& args) = 0;
  virtual void rms_norm(const RmsNormArgs& args) = 0;
  virtual void glu(const GluArgs& args) = 0;
  virtual void residual(const ResidualArgs& args) = 0;

  virtual void route(const RouteArgs& args) = 0;
  virtual void pack_experts(const PackExpertsArgs& args) = 0;
  virtual void experts(const ExpertsArgs& args) = 0;
  virtual void mix_rows(const MixRowsArgs& args) = 0;

  virtual void kda_step(const KdaArgs& args) = 0;
  virtual void kda_prefill(const KdaArgs& args) = 0;

  virtual void mla_store(const MlaStoreArgs& args) = 0;
  virtual void mla_absorb(const MlaAbsorbArgs& args) = 0;
  virtual void mla_attend(const MlaAttendArgs& args) = 0;
  virtual void mla_output(const MlaOutputArgs& args) = 0;
  virtual void mla_gather(const MlaGatherArgs& args) = 0;
  virtual void mla_attend_slice(const MlaAttendSliceArgs& args) = 0;

  virtual void stripe_batch(const StripeBatchArgs& args) = 0;
  virtual void weigh_stripe(const WeighStripeArgs& args) = 0;

  virtual void gqa_store(const GqaStoreArgs& args) = 0;
  virtual void gqa_attend(const GqaAttendArgs& args) = 0;

  virtual void adjust_logits(const AdjustLogitsArgs& args) = 0;
  virtual void mask_logits(const MaskLogitsArgs& args) = 0;
  virtual void find_cutoffs(const FindCutoffsArgs& args) = 0;
  virtual void draw(const DrawArgs& args) = 0;
  virtual void score(const ScoreArgs& args) = 0;

  virtual void assign_pages(const AssignPagesArgs& args) = 0;
  virtual void begin_step(const BeginStepArgs& args) = 0;
  virtual void place_proposals(const PlaceProposalsArgs& args) = 0;
  virtual void finish_step(const FinishStepArgs& args) = 0;

  virtual void fill_random(const FillRandomArgs& args) = 0;
  virtual void fake_collective(const FakeCollectiveArgs& args) = 0;

  // Fused ops are compositions of primitives, which a back end may override.

  // Up to kMaxSharedInputLinears products of one input.
  static constexpr int kMaxSharedInputLinears = 3;
  virtual void linears(std::span<const LinearArgs> products);
  // Two ops on as many rows, neither of which reads the other's output.
  virtual void glu_and_norm(const GluArgs& glu_part, const RmsNormArgs& norm_part);

  // Runs `work` during `collective`, if the device can. Neither may write what the other touches.
  virtual void overlap(const std::function<void()>& collective, const std::function<void()>& work);

  // Working memory on the device, of the size that ops/scratch.h asks for. No op leaves anything in it for the next.
  void set_scratch(std::span<std::byte> scratch) { scratch_ = scratch; }

  // The kernels dispatched since the last call, each once.
  std::vector<KernelUse> take_kernel_uses();

 protected:
  // Throws if there are not that many bytes.
  std::byte* scratch(int64_t bytes) const;
  int64_t scratch_bytes() const { return std::ssize(scratch_); }
  void note_kernel(std::string_view op, std::string_view kernel, bool is_fallback = false);

 private:
  std::span<std::byte> scratch_;
  std::vector<KernelUse> kernel_uses_;
};

struct Backend {
  std::unique_ptr<Device> device;
  std::unique_ptr<Ops> ops;  // may refer to the device, so it is destroyed first
  // Makes a CPU back end with a share of this rank's threads, for experts that are held in RAM. Its threads may run
  // wherever the calling one may.
  std::function<Backend(double thread_share)> make_host;
};

}  // namespace moat

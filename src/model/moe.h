#pragma once

#include "checkpoint/kimi_config.h"
#include "model/sublayer.h"

namespace moat {

// Routed and shared experts. With a latent, a rank makes its share of the latent's columns on the way in, and reads
// its share of them on the way out, where the up-projection joins the shared experts' product. So neither latent
// projection is replicated, and one all-reduce serves both outputs.
class Moe final : public Sublayer {
 public:
  // `choices` is where this layer leaves the ids of each row's experts.
  Moe(const KimiConfig& config, ExpertGroup experts, Matrix<int32_t> choices, const SublayerSite& site);
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

 private:
  void run_routed(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const;

  KimiConfig::Moe config_;
  Activation activation_;
  float epsilon_;
  ExpertGroup experts_;
  Matrix<const Bf16> router_weight_;
  Matrix<const Bf16> shared_weight_;
  Matrix<const Bf16> latent_weight_;
  const float* router_bias_;
  const Bf16* latent_norm_ = nullptr;
  Matrix<const Bf16> output_weight_;  // the shared experts' down-projection, then the latent's up-projection

  Matrix<int32_t> choices_;
  Matrix<float> router_logits_;
  Matrix<float> choice_weights_;
  Matrix<Bf16> shared_gate_up_;
  Matrix<Bf16> latent_in_;
  Matrix<Bf16> latent_out_;
  Matrix<Bf16> inner_;
};

// With a latent: whether the shared experts' first product is long enough to be worth a launch of its own, which hides
// behind a collective.
inline bool overlaps_shared_experts(int32_t rows, int32_t ranks) { return ranks > 1 && rows >= 160; }

ExpertShape whole_expert_shape(const KimiConfig& config);

}  // namespace moat

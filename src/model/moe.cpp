#include "model/moe.h"

#include <array>

#include "model/dense_mlp.h"
#include "store/expert_tiers.h"

namespace moat {

ExpertShape whole_expert_shape(const KimiConfig& config) {
  return {config.moe.is_mxfp4 ? ExpertFormat::kMxfp4 : ExpertFormat::kBf16,
          config.moe.latent > 0 ? config.moe.latent : config.hidden, config.moe.inner};
}

Moe::Moe(const KimiConfig& config, ExpertGroup experts, Matrix<int32_t> choices, const SublayerSite& site)
    : config_(config.moe),
      activation_{config.gate_cap, config.up_cap},
      epsilon_(config.norm_epsilon),
      experts_(std::move(experts)),
      choices_(choices) {
  TensorTable& table = site.table;
  const int32_t hidden = config.hidden;
  const int32_t latent = config_.latent;
  const int32_t shared_inner = config_.shared_inner;

  std::vector<TensorSpec> inputs = {
      site.linear("gate", config_.experts, hidden, Split::kNone),
  };
  std::vector<TensorSpec> outputs = {site.output_linear("shared_experts.down_proj", hidden, shared_inner)};
  if (latent > 0) {
    inputs.push_back(site.linear("routed_expert_down_proj", latent, hidden, Split::kRows));
    outputs.push_back(site.output_linear("routed_expert_up_proj", hidden, latent));
    latent_norm_ = table.vector(norm_spec(site.prefix + "routed_expert_norm", latent));
  }
  inputs.push_back(site.linear("shared_experts.gate_proj", shared_inner, hidden, Split::kRows));
  inputs.push_back(site.linear("shared_experts.up_proj", shared_inner, hidden, Split::kRows));
  const Matrix<const Bf16> input_weight = table.stacked(inputs);
  router_weight_ = input_weight.top(config_.experts);
  latent_weight_ = input_weight.row_range(config_.experts, latent / table.shard().count);
  shared_weight_ =
      input_weight.row_range(config_.experts + latent_weight_.rows, 2 * shared_inner / table.shard().count);
  router_bias_ =
      table.floats({{site.prefix + "gate.e_score_correction_bias", config_.experts, 1, Split::kNone, {0, 0}}});
  output_weight_ = table.side_by_side(outputs);

  router_logits_ = site.activations<float>(config_.experts);
  choice_weights_ = site.activations<float>(config_.chosen);
  shared_gate_up_ = site.activations(shared_weight_.rows);
  latent_in_ = site.activations(latent);
  latent_out_ = site.activations(latent);
  inner_ = site.activations(output_weight_.cols);
}

void Moe::run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const int32_t rows = input.rows;
  const Matrix<Bf16> inner = inner_.top(rows);
  const LinearArgs router{.input = input, .weight = router_weight_, .out_f32 = router_logits_.top(rows)};
  const LinearArgs shared{.input = input, .weight = shared_weight_, .out = shared_gate_up_.top(rows)};
  const GluArgs shared_glu = glu_of_halves(shared.out, activation_, inner.column_range(0, shared.out.cols / 2));

  if (config_.latent == 0) {
    pass.ops.linears(std::array{router, shared});
    run_routed(pass, input, out);
    pass.ops.glu(shared_glu);
    pass.ops.linear({.input = inner, .weight = output_weight_, .out = out, .accumulate = true});
    return;
  }

  const Matrix<Bf16> latent_in = latent_in_.top(rows);
  const Matrix<Bf16> latent_out = latent_out_.top(rows);
  const LinearArgs to_latent{.input = input, .weight = latent_weight_, .out = pass.ranks.own_columns(latent_in)};
  const RmsNormArgs own_latent{.input = latent_out,
                               .weight = latent_norm_,
                               .epsilon = epsilon_,
                               .first_column = pass.ranks.shard().rank * latent_weight_.rows,
                               .out = inner.column_range(shared_glu.out.cols, latent_weight_.rows)};
  const bool overlaps = overlaps_shared_experts(rows, pass.ranks.shard().count);
  const std::array products{router, to_latent, shared};
  pass.ops.linears(std::span(products).first(overlaps ? 2 : 3));
  pass.ranks.all_gather(latent_in);
  run_routed(pass, latent_in, latent_out);
  const auto sum_latent = [&] { pass.ranks.all_reduce(latent_out); };
  overlaps ? pass.ops.overlap(sum_latent, [&] { pass.ops.linear(shared); }) : sum_latent();
  pass.ops.glu_and_norm(shared_glu, own_latent);
  pass.ops.linear({.input = inner, .weight = output_weight_, .out = out});
}

void Moe::run_routed(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const Matrix<int32_t> ids = choices_.top(input.rows);
  const Matrix<float> weights = choice_weights_.top(input.rows);
  pass.ops.route({router_logits_.top(input.rows), router_bias_, pass.batch.rows, config_.renormalizes, config_.scale,
                  ids, weights});
  const ExpertsArgs args{input, ids, weights, experts_.shape, experts_.pointers, experts_.count, activation_, out};
  experts_.tiered_layer == kNone ? pass.ops.experts(args) : pass.expert_tiers->run(experts_.tiered_layer, args);
}

}  // namespace moat

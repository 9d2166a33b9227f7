#include "engine/cost_estimate.h"

#include <utility>

#include "engine/rank_layout.h"
#include "engine/rehearsed_ranks.h"
#include "model/moe.h"

namespace moat {
namespace {

// Launches and collectives that wait on one another, which no rate accounts for.
constexpr double kLayerLatencySeconds = 50e-6;
// The share of the device's matrix rate that a whole pass reaches.
constexpr double kComputeEfficiency = 0.6;

// Values in the matrices that a pass multiplies by, which leaves out tables that are only looked up.
double product_values(const TensorTable& table) {
  double values = 0;
  for (const Parameter& parameter : table.parameters()) {
    const std::string& name = parameter.parts.front().spec.name;
    if (!name.ends_with("embed_tokens.weight") && !name.ends_with("markov_w1.weight")) {
      values += 1.0 * parameter.rows * parameter.cols;
    }
  }
  return values;
}

}  // namespace

StepCost estimate_step_cost(Deployment deployment, const Capacity& capacity, DeviceInfo device) {
  // A step takes as long as one stage, which has its share of the whole.
  const int32_t stages = std::exchange(deployment.placement.stage, {}).count;
  device.bytes_per_second *= stages;
  device.flops_per_second *= stages;
  Arenas arenas;
  const RankLayout layout(deployment, capacity, arenas);
  const KimiConfig& model = deployment.model;
  const double ranks = deployment.placement.shard.count;
  const auto reading = [&](double bytes) { return bytes / device.bytes_per_second; };
  const auto multiplying = [&](double products) {
    return 2 * products / (kComputeEfficiency * device.flops_per_second);
  };

  const double dense_values = product_values(layout.model.tensors());
  const ExpertShape expert = whole_expert_shape(model);
  const double expert_values = 3.0 * static_cast<double>(expert.matrix_values()) / ranks * model.moe_layers();
  const double mla_layers = model.count_layers(AttentionKind::kMla);
  const double mla_heads = mla_layers * model.mla.heads / ranks;
  const double kda_heads = model.count_layers(AttentionKind::kKda) * model.kda.heads / ranks;
  const double logit_bytes = 4.0 * model.vocab_size;
  const double exchanged_bytes = ranks > 1 ? 3.0 * model.layer_count() * model.hidden * sizeof(Bf16) : 0;

  StepCost cost{.fixed_seconds = reading(2 * dense_values) + model.layer_count() * kLayerLatencySeconds / stages,
                .all_experts_seconds =
                    reading(static_cast<double>(expert.bytes()) / ranks * model.moe.experts * model.moe_layers()),
                .chosen_expert_share = 1.0 * model.moe.chosen / model.moe.experts,
                .row_seconds = multiplying(dense_values + model.moe.chosen * expert_values) +
                               exchanged_bytes * all_reduce_seconds(kGiB) / kGiB / stages,
                .sequence_seconds = reading(2 * kda_heads * sizeof(KdaState) + 4 * logit_bytes),
                .cached_token_seconds = reading(mla_layers * static_cast<double>(mla_token_bytes(capacity.cache_type)) /
                                                deployment.placement.stripe.count),
                .prefill_pair_seconds = multiplying(mla_heads * (kMlaQueryDim + kMlaHeadDim)),
                .verify_pair_seconds = multiplying(mla_heads * (kMlaCacheDim + kMlaLatentDim))};

  if (layout.draft) {
    const DraftConfig& draft = layout.draft->config();
    const double markov_values = 1.0 * draft.vocab_size * draft.markov_rank;
    const double values = product_values(layout.draft->tensors()) + 1.0 * draft.vocab_size * draft.hidden / ranks;
    cost.draft_fixed_seconds = reading(2 * (values + (draft.block - 1) * markov_values)) +
                               (draft.layers + draft.block / 2.0) * kLayerLatencySeconds;
    cost.draft_sequence_seconds = draft.block * (multiplying(values) + reading(4 * logit_bytes));
    cost.draft_cached_token_seconds = reading(4.0 * draft.layers * draft.kv_heads * draft.head_dim / ranks);
  }
  return cost;
}

}  // namespace moat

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

double cached_token_bytes(const DecoderConfig& config, int32_t ranks) {
  return 2.0 * sizeof(Bf16) * config.layers * config.kv_heads * config.head_dim / ranks;
}

// Over the ranks, in large pieces.
double summing(double values) { return values * sizeof(Bf16) * all_reduce_seconds(kGiB) / kGiB; }

struct Rates {
  DeviceInfo device;

  double reading(double bytes) const { return bytes / device.bytes_per_second; }
  double multiplying(double products) const { return 2 * products / (kComputeEfficiency * device.flops_per_second); }
};

// Each gives what its family costs beyond the products of its tensor table, the latency of its layers and sampling.
StepCost own_cost(const KimiConfig& model, const RankLayout& layout, const Rates& rates, int32_t stages) {
  const double ranks = layout.placement.shard.count;
  const int32_t stripes = layout.placement.stripe.count;
  const ExpertShape expert = whole_expert_shape(model);
  const double expert_values = 3.0 * static_cast<double>(expert.matrix_values()) / ranks * model.moe_layers();
  const double mla_layers = model.count_layers(AttentionKind::kMla);
  const double mla_heads = mla_layers * model.mla.heads / ranks;
  const double kda_heads = model.count_layers(AttentionKind::kKda) * model.kda.heads / ranks;
  const double exchanged_values = ranks > 1 ? 3.0 * model.layer_count() * model.hidden : 0;

  StepCost cost{.fixed_seconds = 0,
                .all_experts_seconds =
                    rates.reading(static_cast<double>(expert.bytes()) / ranks * model.moe.experts * model.moe_layers()),
                .chosen_expert_share = 1.0 * model.moe.chosen / model.moe.experts,
                .row_seconds = rates.multiplying(model.moe.chosen * expert_values) + summing(exchanged_values) / stages,
                .sequence_seconds = rates.reading(2 * kda_heads * sizeof(KdaState)),
                .cached_token_seconds = rates.reading(
                    mla_layers * static_cast<double>(mla_token_bytes(layout.capacity.cache_type)) / stripes),
                .prefill_pair_seconds = rates.multiplying(mla_heads * (kMlaQueryDim + kMlaHeadDim)),
                .verify_pair_seconds = rates.multiplying(mla_heads * (kMlaCacheDim + kMlaLatentDim))};

  // A short chunk reads its context once, unless the cache is striped: then it sums it over the ranks and expands it.
  cost.chunk_token_seconds = stripes == 1 ? cost.cached_token_seconds
                                          : rates.multiplying(mla_heads * 2 * kMlaHeadDim * kMlaLatentDim) +
                                                summing(mla_layers * kMlaCacheDim);
  return cost;
}

StepCost own_cost(const DenseConfig& model, const RankLayout& layout, const Rates& rates, int32_t stages) {
  const int32_t ranks = layout.placement.shard.count;
  // The table counts a tied head as an embedding.
  const double head_values = model.ties_embedding ? 1.0 * model.vocab_size * model.hidden / ranks : 0;
  const double exchanged_values = ranks > 1 ? 2.0 * model.layers * model.hidden : 0;
  const double token_seconds = rates.reading(cached_token_bytes(model, ranks));
  const double pair_seconds = rates.multiplying(2.0 * model.layers * model.heads * model.head_dim / ranks);
  return {.fixed_seconds = rates.reading(2 * head_values),
          .row_seconds = summing(exchanged_values) / stages,
          .sequence_seconds = rates.multiplying(head_values),
          .cached_token_seconds = token_seconds,
          .prefill_pair_seconds = pair_seconds,
          .verify_pair_seconds = pair_seconds,
          .chunk_token_seconds = token_seconds};
}

}  // namespace

StepCost estimate_step_cost(Deployment deployment, const Capacity& capacity, DeviceInfo device) {
  // A step takes as long as one stage, which has its share of the whole.
  const int32_t stages = std::exchange(deployment.placement.stage, {}).count;
  device.bytes_per_second *= stages;
  device.flops_per_second *= stages;
  const Rates rates{std::move(device)};
  Arenas arenas;
  const RankLayout layout(deployment, capacity, arenas);
  const int32_t ranks = deployment.placement.shard.count;
  const double dense_values = product_values(layout.model->tensors());
  const double sampling_seconds = rates.reading(4.0 * sizeof(float) * deployment.model.vocab_size());

  StepCost cost = deployment.model.visit([&](const auto& model) { return own_cost(model, layout, rates, stages); });
  cost.fixed_seconds +=
      rates.reading(2 * dense_values) + deployment.model.layer_count() * kLayerLatencySeconds / stages;
  cost.row_seconds += rates.multiplying(dense_values);
  cost.sequence_seconds += sampling_seconds;

  if (layout.draft) {
    const DraftConfig& draft = layout.draft->config();
    const double markov_values = 1.0 * draft.vocab_size * draft.markov_rank;
    const double values = product_values(layout.draft->tensors()) + 1.0 * draft.vocab_size * draft.hidden / ranks;
    cost.draft_fixed_seconds = rates.reading(2 * (values + (draft.block - 1) * markov_values)) +
                               (draft.layers + draft.block / 2.0) * kLayerLatencySeconds;
    cost.draft_sequence_seconds = draft.block * (rates.multiplying(values) + sampling_seconds);
    cost.draft_cached_token_seconds = rates.reading(cached_token_bytes(draft, ranks));
  }
  return cost;
}

}  // namespace moat

#include "plan/weights.h"

#include <algorithm>

namespace moat::plan {
namespace {

constexpr int32_t kExpertTile = 128;

}  // namespace

DenseValues dense_values(const Setup& setup) {
  const ModelShape& model = setup.model;
  const double latent = model.latent_values / (setup.engine == EngineKind::kMoat ? setup.tp() : 1);
  return {.attention = model.attention_values / setup.attention_tp() + model.replicated_values + latent,
          .others = model.mlp_values / setup.tp()};
}

double head_bytes(const Setup& setup) { return sizeof(Bf16) * setup.model.head_values / setup.tp(); }

double expert_bytes(const Setup& setup) {
  const ModelShape::Experts& experts = setup.model.experts;
  const double bytes = experts.values * bytes_per_value(experts.precision);
  if (experts.count == 0 || setup.has_expert_parallelism || setup.engine == EngineKind::kMoat)
    return bytes / setup.tp();
  return bytes * round_up(ceil_div(experts.inner, setup.tp()), kExpertTile) / experts.inner;
}

Draft draft_of(const Setup& setup) {
  if (setup.proposals == 0) return {};
  if (const auto& draft = setup.model.draft) {
    const double hidden = draft->hidden;
    const double layer = hidden * (3.0 * draft->inner + 2.0 * (draft->heads + draft->kv_heads) * draft->head_dim);
    const double shared_out =
        draft->layers * layer + hidden * hidden * static_cast<double>(draft->tapped_layers.size());
    const double kv_heads = ceil_div(draft->kv_heads, setup.attention_tp());
    return {.bytes = sizeof(Bf16) * (shared_out / setup.attention_tp() + 2.0 * draft->vocab_size * draft->markov_rank),
            .layers = 1.0 * draft->layers,
            .cache_bytes_per_token = 2 * sizeof(Bf16) * kv_heads * draft->head_dim * draft->layers};
  }
  const DenseValues dense = dense_values(setup);
  const double bytes = (dense.attention + dense.others) * bytes_per_value(setup.model.precision) + expert_bytes(setup);
  return {bytes / setup.model.layers, 1, cache_bytes_per_token(setup) / setup.model.layers};
}

double entry_bytes(const Setup& setup, const AttentionLayers& layers) {
  const bool is_fp8 = layers.is_always_fp8 || setup.options.cache_type == CacheType::kE4m3;
  const int32_t shares = std::min(layers.kv_heads * setup.options.dcp_size, setup.attention_tp());
  return layers.entry_values * (is_fp8 ? 1 : 2) / shares;
}

double cache_bytes_per_token(const Setup& setup) {
  double bytes = 0;
  for (const AttentionLayers& layers : setup.model.attention) {
    bytes += layers.count * entry_bytes(setup, layers) / layers.compression;
  }
  return bytes;
}

}  // namespace moat::plan

#include "plan/model_shape.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/kda.h"
#include "ops/mla.h"

namespace moat::plan {
namespace {

// Rough counts of the kernels that serving engines launch for each part of a layer.
constexpr double kPlainLayerKernels = 12;
constexpr double kMlaKernels = 5;
constexpr double kExpertKernels = 8;
constexpr double kIndexerKernels = 8;
constexpr double kResidualMixKernels = 3;

void add_experts(ModelShape& shape, const ModelShape::Experts& experts, double width, int32_t layers) {
  shape.experts = experts;
  shape.experts.values = 3 * width * experts.inner * experts.count * layers;
  shape.replicated_values += 1.0 * shape.hidden * experts.count * layers;
  shape.kernels_per_layer += kExpertKernels;
}

struct MlaSizes {
  double query_rank;
  double latent;
  double key;
  double shared_key;
  double value;
};

void add_mla(ModelShape& shape, const MlaSizes& mla, int32_t layers, int32_t most_entries = 0) {
  const double query_input = mla.query_rank > 0 ? mla.query_rank : shape.hidden;
  const double head_values =
      query_input * (mla.key + mla.shared_key) + mla.latent * (mla.key + mla.value) + mla.value * shape.hidden;
  shape.attention_values += head_values * shape.heads * layers;
  shape.replicated_values += (mla.query_rank + mla.latent + mla.shared_key) * shape.hidden * layers;
  // Sparse attention cannot expand its keys once for all rows, so it prefills as it decodes.
  const double absorbed = shape.heads * (2 * mla.latent + mla.shared_key);
  const double expanded = shape.heads * (mla.key + mla.shared_key + mla.value);
  shape.attention.push_back({.count = layers,
                             .prefill_products = most_entries > 0 ? absorbed : expanded,
                             .decode_products = absorbed,
                             .entry_values = mla.latent + mla.shared_key,
                             .most_entries = most_entries});
  shape.kernels_per_layer += kMlaKernels * layers / shape.layers;
}

void add_indexer(ModelShape& shape, const JsonFields& config, int32_t layers, int32_t compression) {
  const double key = config.count("index_head_dim");
  const double products = key * config.count("index_n_heads");
  shape.replicated_values += (products * config.count("q_lora_rank") + key * shape.hidden) * layers;
  shape.attention.push_back({.count = layers,
                             .prefill_products = products,
                             .decode_products = products,
                             .entry_values = key,
                             .compression = compression,
                             .is_always_fp8 = true,
                             .is_indexer = true});
  shape.kernels_per_layer += kIndexerKernels * layers / shape.layers;
}

// DeepSeek V4: every layer has a short window, and most also attend to a compressed copy of the whole context.
void add_compressed_attention(ModelShape& shape, const JsonFields& config) {
  constexpr int32_t kIndexedCompression = 4;
  const double entry = config.count("head_dim");
  const double query_rank = config.count("q_lora_rank");
  const double out_rank = config.count("o_lora_rank");
  shape.attention_values +=
      ((query_rank + out_rank) * shape.heads * entry + out_rank * config.count("o_groups") * shape.hidden) *
      shape.layers;
  shape.replicated_values += (query_rank + 4 * entry) * shape.hidden * shape.layers;
  shape.state_bytes = entry * config.count("sliding_window") * shape.layers;
  shape.kernels_per_layer += 2 * kMlaKernels + kResidualMixKernels;

  std::map<int64_t, int32_t> layers_by_compression;
  for (const int64_t ratio : config.naturals("compress_ratios")) {
    if (ratio > 0 && ratio <= shape.max_context) ++layers_by_compression[ratio];
  }
  if (layers_by_compression.empty()) config.refuse("compress_ratios", "a list with a compressed layer");
  for (const auto& [ratio, layers] : layers_by_compression) {
    const bool is_indexed = ratio == kIndexedCompression;
    shape.attention.push_back({.count = layers,
                               .prefill_products = 2 * entry * shape.heads,
                               .decode_products = 2 * entry * shape.heads,
                               .entry_values = entry + config.count("qk_rope_head_dim"),
                               .compression = static_cast<int32_t>(ratio),
                               .most_entries = is_indexed ? config.count("index_topk") : 0,
                               .is_always_fp8 = true});
    if (is_indexed) add_indexer(shape, config, layers, kIndexedCompression);
  }
}

void add_attention(ModelShape& shape, const JsonFields& config) {
  if (config.has("compress_ratios")) return add_compressed_attention(shape, config);
  const auto size = [&](const char* key) -> double { return config.count(key); };
  if (config.has("kv_lora_rank")) {
    const int32_t most_entries = config.count("index_topk", 0, 0);
    add_mla(shape,
            {1.0 * config.count("q_lora_rank", 0, 0), size("kv_lora_rank"), size("qk_nope_head_dim"),
             size("qk_rope_head_dim"), size("v_head_dim")},
            shape.layers, most_entries);
    if (most_entries > 0) add_indexer(shape, config, ceil_div(shape.layers, config.count("index_topk_freq", 1)), 1);
    return;
  }
  const int32_t kv_heads = config.count("num_key_value_heads", shape.heads);
  const double head = config.count("head_dim", std::max(shape.hidden / shape.heads, 1));
  shape.attention_values = 2 * head * (shape.heads + kv_heads) * shape.hidden * shape.layers;
  shape.attention.push_back({.count = shape.layers,
                             .prefill_products = 2 * head * shape.heads,
                             .decode_products = 2 * head * shape.heads,
                             .entry_values = 2 * head * kv_heads,
                             .kv_heads = kv_heads});
}

void add_feed_forward(ModelShape& shape, const JsonFields& config) {
  int32_t count = 0;
  for (const char* key : {"n_routed_experts", "num_experts", "num_local_experts"}) count = config.count(key, count, 0);
  const int32_t dense = count > 0 ? std::min(config.count("first_k_dense_replace", 0, 0), shape.layers) : shape.layers;
  if (dense > 0) shape.mlp_values = 3.0 * shape.hidden * config.count("intermediate_size") * dense;
  if (count == 0) return;
  const int32_t inner =
      config.count(config.has("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size");
  const int32_t chosen = config.count("num_experts_per_tok");
  if (chosen > count) config.refuse("num_experts_per_tok", "at most the number of experts");
  const Precision precision = config.text("expert_dtype", "") == "fp4" ? Precision::kFp4 : shape.precision;
  add_experts(shape, {precision, count, chosen, inner}, shape.hidden, shape.layers - dense);
  shape.mlp_values += 3.0 * shape.hidden * inner * config.count("n_shared_experts", 0, 0) * (shape.layers - dense);
}

Precision stored_precision(const JsonFields& config) {
  if (!config.has("quantization_config")) return Precision::kBf16;
  const JsonFields quantization = config.object("quantization_config");
  if (quantization.text("quant_method", "") == "fp8") return Precision::kFp8;
  if (quantization.count("bits", 0, 0) == 4) return Precision::kFp4;
  quantization.refuse("quant_method", "fp8 or a 4-bit method; or take the bf16 config and give --weights");
}

}  // namespace

double bytes_per_value(Precision precision) {
  return precision == Precision::kBf16 ? 2 : precision == Precision::kFp8 ? 1 : 0.5 + 1.0 / kMxfp4Block;
}

ModelShape kimi_shape(const KimiConfig& config) {
  const double hidden = config.hidden;
  ModelShape shape{.architecture = "kimi",
                   .layers = config.layer_count(),
                   .hidden = config.hidden,
                   .heads = config.mla.heads,
                   .max_context = config.max_context,
                   .kernels_per_layer = kPlainLayerKernels + kResidualMixKernels,
                   .mlp_values = 3 * hidden *
                                 (1.0 * config.dense_inner * config.dense_layers +
                                  1.0 * config.moe.shared_inner * config.moe_layers()),
                   .latent_values = 2 * hidden * config.moe.latent * config.moe_layers(),
                   .head_values = hidden * config.vocab_size,
                   .kimi = config};
  if (config.layers_per_block > 0) shape.residual_blocks = ceil_div(shape.layers, config.layers_per_block);
  const KimiConfig::Moe& moe = config.moe;
  add_experts(shape, {moe.is_mxfp4 ? Precision::kFp4 : Precision::kBf16, moe.experts, moe.chosen, moe.inner},
              moe.latent > 0 ? moe.latent : hidden, config.moe_layers());

  const int32_t mla_layers = config.count_layers(AttentionKind::kMla);
  add_mla(shape, {1.0 * config.mla.query_rank, kMlaLatentDim, kMlaHeadDim, kMlaCacheDim - kMlaLatentDim, kMlaHeadDim},
          mla_layers);
  if (config.mla.has_gate) shape.attention_values += hidden * kMlaHeadDim * shape.heads * mla_layers;

  const double kda_layers = config.count_layers(AttentionKind::kKda);
  const bool is_full = config.kda.has_full_rank_gate;
  const double head_values = kKdaDim * ((is_full ? 5 : 4) * hidden + (is_full ? 1 : 2) * kKdaDim) + hidden;
  shape.attention_values += head_values * config.kda.heads * kda_layers;
  shape.replicated_values += (is_full ? 1 : 2) * kKdaDim * hidden * kda_layers;
  shape.state_bytes = sizeof(KdaState) * kda_layers * config.kda.heads;
  return shape;
}

ModelShape shape_from_config(const JsonFields& config) {
  ModelShape shape{.architecture = config.has("compress_ratios") ? "deepseek-v4"
                                   : config.has("index_topk")    ? "sparse-mla"
                                   : config.has("kv_lora_rank")  ? "mla"
                                                                 : "llama",
                   .layers = config.count("num_hidden_layers"),
                   .hidden = config.count("hidden_size"),
                   .heads = config.count("num_attention_heads"),
                   .max_context = config.count("max_position_embeddings"),
                   .kernels_per_layer = kPlainLayerKernels,
                   .precision = stored_precision(config)};
  shape.head_values = 1.0 * shape.hidden * config.count("vocab_size");
  add_attention(shape, config);
  add_feed_forward(shape, config);
  return shape;
}

}  // namespace moat::plan

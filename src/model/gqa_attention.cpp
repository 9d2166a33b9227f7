#include "model/gqa_attention.h"

namespace moat {

GqaAttention::GqaAttention(const DecoderConfig& config, Rope rope, Visibility visibility, const SublayerSite& site)
    : heads_(config.heads / site.table.shard().count),
      epsilon_(config.norm_epsilon),
      rope_(rope),
      visibility_(visibility) {
  TensorTable& table = site.table;
  const auto by_head = [&](const char* name, int32_t heads) {
    return site.linear(name, heads * config.head_dim, config.hidden, Split::kRows);
  };
  input_weight_ = table.stacked(
      {by_head("q_proj", config.heads), by_head("k_proj", config.kv_heads), by_head("v_proj", config.kv_heads)});
  if (config.has_head_norms) {
    query_norm_ = table.vector(norm_spec(site.prefix + "q_norm", config.head_dim));
    key_norm_ = table.vector(norm_spec(site.prefix + "k_norm", config.head_dim));
  }
  output_weight_ = table.matrix(site.output_linear("o_proj", config.hidden, config.heads * config.head_dim));

  cache_ = {.kv_heads = config.kv_heads / table.shard().count, .head_dim = config.head_dim};
  cache_.data = site.arenas.pages.cache_array<Bf16>(site.capacity.pages, cache_.page_values());

  projected_ = site.activations(input_weight_.rows);
  attended_ = site.activations(output_weight_.cols);
}

void GqaAttention::store(const Pass& pass, Matrix<Bf16> query, Matrix<const Bf16> key_value) const {
  const int32_t width = key_value.cols / 2;
  pass.ops.gqa_store({pass.batch.rows, query, key_value.column_range(0, width), key_value.column_range(width, width),
                      query_norm_, key_norm_, epsilon_, rope_, cache_});
}

void GqaAttention::store_context(const Pass& pass, Matrix<const Bf16> context) const {
  const Matrix<const Bf16> weight = input_weight_.row_range(attended_.cols, input_weight_.rows - attended_.cols);
  const Matrix<Bf16> key_value = projected_.top(context.rows).column_range(0, weight.rows);
  pass.ops.linear({.input = context, .weight = weight, .out = key_value});
  store(pass, {}, key_value);
}

void GqaAttention::run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const Matrix<Bf16> projected = projected_.top(input.rows);
  const Matrix<Bf16> attended = attended_.top(input.rows);
  const Matrix<Bf16> query = projected.column_range(0, attended.cols);
  pass.ops.linear({.input = input, .weight = input_weight_, .out = projected});
  // The keys and values of rows that are not kept lie past the context, where the next rows overwrite them.
  store(pass, query, projected.column_range(query.cols, projected.cols - query.cols));
  const Batch& batch = pass.batch;
  const auto attend = [&](Sequences sequences) {
    pass.ops.gqa_attend({.sequences = sequences,
                         .heads = heads_,
                         .causal = visibility_ == Visibility::kCausal,
                         .query = query,
                         .cache = cache_,
                         .page_table = batch.page_table,
                         .out = attended});
  };
  // Apart, since a launch is shaped by the longest of its sequences.
  if (batch.stepping.count > 0) attend(batch.stepping);
  if (!batch.chunks.empty()) attend(batch.device_chunks(0, static_cast<int32_t>(batch.chunks.size())));
  pass.ops.linear({.input = attended, .weight = output_weight_, .out = out});
}

}  // namespace moat

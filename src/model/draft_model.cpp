#include "model/draft_model.h"

#include <utility>

#include "base/error.h"
#include "model/dense_mlp.h"

namespace moat {

DraftModel::DraftModel(const DraftConfig& config, Shard shard, const Capacity& capacity, Arenas& arenas)
    : config_(config), table_(shard, arenas.draft_weights) {
  const int32_t hidden = config.hidden;
  const int32_t rank = config.markov_rank;
  const auto tap_width = static_cast<int32_t>(config.tapped_layers.size()) * hidden;
  // It runs its whole block even when fewer proposals are verified, because the rows see each other.
  Capacity block_capacity = capacity;
  block_capacity.max_proposals = std::max(capacity.max_proposals, config.block - 1);

  Arena& workspace = arenas.workspace;
  const int32_t block_rows = capacity.slots * config.block;
  rope_frequencies_ = workspace.array<double>(config.head_dim / 2);
  rows_by_offset_ = workspace.matrix<int32_t>(config.block, capacity.slots);
  sum_ = workspace.matrix<Bf16>(block_rows, hidden);
  normed_ = workspace.matrix<Bf16>(block_capacity.max_rows(), hidden);
  delta_ = workspace.matrix<Bf16>(block_rows, hidden);
  features_ = workspace.matrix<Bf16>(block_rows, hidden + rank);
  proposals_ = workspace.matrix<TokenId>(capacity.slots, config.block);
  confidence_ = workspace.matrix<float>(capacity.slots, config.block);

  context_weight_ = table_.matrix(linear_spec("fc", hidden, tap_width, Split::kRows));
  context_norm_ = table_.vector(norm_spec("hidden_norm", hidden));
  const Rope rope{rope_frequencies_, config.rope_magnitude};
  for (int32_t index = 0; index < config.layers; ++index) {
    const std::string prefix = fmt::format("layers.{}.", index);
    const auto site = [&](const char* name) { return SublayerSite{prefix + name, block_capacity, table_, arenas}; };
    layers_.push_back({table_.vector(norm_spec(prefix + "input_layernorm", hidden)), workspace.overlay([&] {
                         return std::make_unique<GqaAttention>(config, rope, site("self_attn."));
                       }),
                       table_.vector(norm_spec(prefix + "post_attention_layernorm", hidden)), workspace.overlay([&] {
                         return std::make_unique<DenseMlp>(hidden, config.inner, Activation{}, site("mlp."));
                       })});
  }
  workspace.end_overlays();

  final_norm_ = table_.vector(norm_spec("norm", hidden));
  markov_embedding_ = table_.matrix({"markov_head.markov_w1.weight", config.vocab_size, rank, Split::kNone, {-2, 2}});
  markov_weight_ = table_.matrix(linear_spec("markov_head.markov_w2", config.vocab_size, rank, Split::kNone));
  confidence_weight_ = table_.matrix(
      linear_spec("confidence_head.proj", 1, hidden + (config.confidence_reads_markov ? rank : 0), Split::kNone));
  confidence_bias_on_device_ = table_.floats({{"confidence_head.proj.bias", 1}});
}

void DraftModel::finish_loading(Device& device) {
  device.upload(rope_frequencies_, std::as_bytes(std::span(config_.rope_frequencies)));
  std::vector<int32_t> rows;
  for (int32_t offset = 0; offset < config_.block; ++offset) {
    for (int32_t sequence = 0; sequence < rows_by_offset_.cols; ++sequence) {
      rows.push_back(sequence * config_.block + offset);
    }
  }
  device.upload(rows_by_offset_.data, std::as_bytes(std::span(rows)));

  const Buffer bias = device.allocate_host(sizeof(float));
  device.download({bias.data(), sizeof(float)}, confidence_bias_on_device_);
  device.synchronize();
  confidence_bias_ = *bias.data<float>();
}

void DraftModel::take_context(const Pass& pass, Matrix<const Bf16> taps) const {
  const Matrix<Bf16> context = normed_.top(pass.batch.row_count);
  pass.ops.linear({.input = taps.top(context.rows), .weight = context_weight_, .out = pass.ranks.own_columns(context)});
  pass.ranks.all_gather(context);
  pass.ops.rms_norm({.input = context, .weight = context_norm_, .epsilon = config_.norm_epsilon, .out = context});
  for (const Layer& layer : layers_) layer.attention->store_context(pass, context);
}

void DraftModel::run_block(const Pass& pass, const Vocabulary& vocabulary, Matrix<Bf16> out) const {
  const Matrix<Bf16> normed = normed_.top(out.rows);
  const Matrix<Bf16> delta = delta_.top(out.rows);
  bool starts_sum = true;
  const auto read = [&](const Bf16* norm, Matrix<Bf16> into) {
    pass.ops.residual({.delta = delta,
                       .sum = sum_.top(out.rows),
                       .starts_sum = std::exchange(starts_sum, false),
                       .norm = norm,
                       .epsilon = config_.norm_epsilon,
                       .out = into});
  };
  const auto run = [&](const Bf16* norm, const Sublayer& sublayer) {
    read(norm, normed);
    sublayer.run(pass, normed, delta);
    pass.ranks.all_reduce(delta);
  };

  vocabulary.embed(pass, delta);
  for (const Layer& layer : layers_) {
    run(layer.attention_norm, *layer.attention);
    run(layer.mlp_norm, *layer.mlp);
  }
  read(final_norm_, out);
}

void DraftModel::propose(const Pass& pass, const Vocabulary& vocabulary, const Sampler* samplers,
                         Matrix<float> logits) const {
  const Batch& batch = pass.batch;
  const int32_t block = config_.block;
  const Matrix<Bf16> features = features_.top(batch.row_count);
  const Matrix<Bf16> hidden = features.column_range(0, config_.hidden);
  run_block(pass, vocabulary, hidden);
  vocabulary.logits(pass, hidden, logits.top(batch.row_count));

  // The Markov head biases each row by the token before it, so the draws go one after another.
  const Matrix<TokenId> proposals = proposals_.top(batch.stepping.count);
  Matrix<const TokenId> previous = dense_matrix(batch.tokens, proposals.rows, block).column_range(0, 1);
  for (int32_t offset = 0; offset < block; ++offset) {
    const Matrix<Bf16> embedded = features.every_nth_row(offset, block).column_range(hidden.cols, config_.markov_rank);
    const Matrix<float> biased = logits.top(batch.row_count).every_nth_row(offset, block);
    const Matrix<TokenId> drawn = proposals.column_range(offset, 1);
    pass.ops.gather_rows({.table = markov_embedding_, .ids = previous, .out = embedded});
    pass.ops.linear({.input = embedded, .weight = markov_weight_, .out_f32 = biased, .accumulate = true});
    pass.ops.draw({.rows = {rows_by_offset_.row(offset), batch.rows, samplers}, .logits = biased, .tokens = drawn});
    previous = drawn;
  }
  pass.ops.linear({.input = features.column_range(0, confidence_weight_.cols),
                   .weight = confidence_weight_,
                   .out_f32 = dense_matrix(confidence_.data, batch.row_count, 1)});
}

}  // namespace moat

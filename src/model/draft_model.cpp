#include "model/draft_model.h"

#include <algorithm>

namespace moat {
namespace {

// It runs its whole block even when fewer proposals are verified, because the rows see each other.
Capacity with_whole_blocks(Capacity capacity, int32_t block) {
  capacity.max_proposals = std::max(capacity.max_proposals, block - 1);
  return capacity;
}

}  // namespace

DraftModel::DraftModel(const DraftConfig& config, Shard shard, const Capacity& capacity, Arenas& arenas)
    : config_(config),
      table_(shard, arenas.draft_weights),
      decoder_(config, Visibility::kWholeBlock, {0, config.layers, capacity.slots * config.block},
               {"", with_whole_blocks(capacity, config.block), table_, arenas}) {
  const int32_t hidden = config.hidden;
  const int32_t rank = config.markov_rank;
  const auto tap_width = static_cast<int32_t>(config.tapped_layers.size()) * hidden;

  Arena& workspace = arenas.workspace;
  const int32_t block_rows = capacity.slots * config.block;
  rows_by_offset_ = workspace.matrix<int32_t>(config.block, capacity.slots);
  features_ = workspace.matrix<Bf16>(block_rows, hidden + rank);
  proposals_ = workspace.matrix<TokenId>(capacity.slots, config.block);
  confidence_ = workspace.matrix<float>(capacity.slots, config.block);

  context_weight_ = table_.matrix(linear_spec("fc", hidden, tap_width, Split::kRows));
  context_norm_ = table_.vector(norm_spec("hidden_norm", hidden));
  final_norm_ = table_.vector(norm_spec("norm", hidden));
  markov_embedding_ = table_.matrix({"markov_head.markov_w1.weight", config.vocab_size, rank, Split::kNone, {-2, 2}});
  markov_weight_ = table_.matrix(linear_spec("markov_head.markov_w2", config.vocab_size, rank, Split::kNone));
  confidence_weight_ = table_.matrix(
      linear_spec("confidence_head.proj", 1, hidden + (config.confidence_reads_markov ? rank : 0), Split::kNone));
  confidence_bias_on_device_ = table_.floats({{"confidence_head.proj.bias", 1}});
}

void DraftModel::finish_loading(Device& device) {
  decoder_.finish_loading(device);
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
  const Matrix<Bf16> context = decoder_.normed().top(pass.batch.row_count);
  pass.ops.linear({.input = taps.top(context.rows), .weight = context_weight_, .out = pass.ranks.own_columns(context)});
  pass.ranks.all_gather(context);
  pass.ops.rms_norm({.input = context, .weight = context_norm_, .epsilon = config_.norm_epsilon, .out = context});
  decoder_.store_context(pass, context);
}

void DraftModel::propose(const Pass& pass, const Vocabulary& vocabulary, const Sampler* samplers,
                         Matrix<float> logits) const {
  const Batch& batch = pass.batch;
  const int32_t block = config_.block;
  const Matrix<Bf16> features = features_.top(batch.row_count);
  const Matrix<Bf16> hidden = features.column_range(0, config_.hidden);
  vocabulary.embed(pass, decoder_.input(batch.row_count));
  decoder_.run(pass);
  decoder_.read(pass, final_norm_, hidden);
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

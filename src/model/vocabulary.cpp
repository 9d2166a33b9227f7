#include "model/vocabulary.h"

namespace moat {

Vocabulary::Vocabulary(const KimiConfig& config, const Placement& placement, bool has_draft, TensorTable& table) {
  if (placement.is_first_stage() || (placement.samples() && has_draft)) {
    const Split split = placement.is_rehearsal ? Split::kNone : Split::kRows;
    embedding_ = table.matrix(
        {config.tensor_prefix + "model.embed_tokens.weight", config.vocab_size, config.hidden, split, {-2, 2}});
    first_embedded_token_ = placement.shard.rank * embedding_.rows;
  }
  if (placement.samples()) {
    head_ = table.matrix(linear_spec(config.tensor_prefix + "lm_head", config.vocab_size, config.hidden, Split::kRows));
  }
}

void Vocabulary::embed(const Pass& pass, Matrix<Bf16> out) const {
  pass.ops.gather_rows({embedding_, dense_matrix(pass.batch.tokens, out.rows, 1), first_embedded_token_, out});
  pass.ranks.all_reduce(out);
}

void Vocabulary::logits(const Pass& pass, Matrix<const Bf16> hidden, Matrix<float> out) const {
  pass.ops.linear({.input = hidden, .weight = head_, .out_f32 = pass.ranks.own_columns(out)});
  pass.ranks.all_gather(out);
}

}  // namespace moat

#include "model/vocabulary.h"

namespace moat {

Vocabulary::Vocabulary(const VocabularySpec& spec, const Placement& placement, TensorTable& table) {
  const Shard shard = placement.shard;
  if (placement.is_first_stage() || (placement.samples() && (spec.has_draft || spec.is_tied))) {
    const Split split = placement.is_rehearsal ? Split::kNone : Split::kRows;
    embedding_ =
        table.matrix({spec.tensor_prefix + "model.embed_tokens.weight", spec.tokens, spec.hidden, split, {-2, 2}});
    first_embedded_token_ = shard.rank * embedding_.rows;
  }
  if (placement.samples()) {
    // A rehearsed rank is the first of its stage, so its share of the whole embedding is also at the top.
    head_ = spec.is_tied
                ? embedding_.top(spec.tokens / shard.count)
                : table.matrix(linear_spec(spec.tensor_prefix + "lm_head", spec.tokens, spec.hidden, Split::kRows));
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

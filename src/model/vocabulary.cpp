#include "model/vocabulary.h"

namespace moat {

Vocabulary::Vocabulary(const std::string& prefix, int32_t size, int32_t hidden, bool is_rehearsal, TensorTable& table)
    : embedding_(table.matrix(
          {prefix + "model.embed_tokens.weight", size, hidden, is_rehearsal ? Split::kNone : Split::kRows, {-2, 2}})),
      head_(table.matrix(linear_spec(prefix + "lm_head", size, hidden, Split::kRows))),
      first_embedded_token_(is_rehearsal ? 0 : table.shard().rank * embedding_.rows) {}

void Vocabulary::embed(const Pass& pass, Matrix<Bf16> out) const {
  pass.ops.gather_rows({embedding_, dense_matrix(pass.batch.tokens, out.rows, 1), first_embedded_token_, out});
  pass.ranks.all_reduce(out);
}

void Vocabulary::logits(const Pass& pass, Matrix<const Bf16> hidden, Matrix<float> out) const {
  pass.ops.linear({.input = hidden, .weight = head_, .out_f32 = pass.ranks.own_columns(out)});
  pass.ranks.all_gather(out);
}

}  // namespace moat

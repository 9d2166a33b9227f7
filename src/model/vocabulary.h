#pragma once

#include "checkpoint/kimi_config.h"
#include "model/pass.h"
#include "model/placement.h"
#include "model/tensor_table.h"

namespace moat {

// The embedding and the output head, which the ranks share out by token. A draft borrows its target's.
class Vocabulary {
 public:
  // A stage holds only what it uses. A rehearsed rank holds the whole embedding, since no other supplies the rest.
  Vocabulary(const KimiConfig& config, const Placement& placement, bool has_draft, TensorTable& table);

  void embed(const Pass& pass, Matrix<Bf16> out) const;
  // Every rank gets whole rows, so that each can sample for itself.
  void logits(const Pass& pass, Matrix<const Bf16> hidden, Matrix<float> out) const;

 private:
  Matrix<const Bf16> embedding_;
  Matrix<const Bf16> head_;
  int32_t first_embedded_token_ = 0;
};

}  // namespace moat

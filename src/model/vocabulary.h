#pragma once

#include "model/pass.h"
#include "model/placement.h"
#include "model/tensor_table.h"

namespace moat {

struct VocabularySpec {
  std::string tensor_prefix;
  int32_t tokens = 0;
  int32_t hidden = 0;
  bool is_tied = false;  // the head is the embedding
  bool has_draft = false;
};

// The embedding and the output head, which the ranks share out by token. A draft borrows its target's.
class Vocabulary {
 public:
  // A stage holds only what it uses. A rehearsed rank holds the whole embedding, since no other supplies the rest.
  Vocabulary(const VocabularySpec& spec, const Placement& placement, TensorTable& table);

  void embed(const Pass& pass, Matrix<Bf16> out) const;
  // Every rank gets whole rows, so that each can sample for itself.
  void logits(const Pass& pass, Matrix<const Bf16> hidden, Matrix<float> out) const;

 private:
  Matrix<const Bf16> embedding_;
  Matrix<const Bf16> head_;
  int32_t first_embedded_token_ = 0;
};

}  // namespace moat

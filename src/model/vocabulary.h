#pragma once

#include "model/pass.h"
#include "model/tensor_table.h"

namespace moat {

// The embedding and the output head, which the ranks share out by token. A draft borrows its target's.
class Vocabulary {
 public:
  // A rehearsed rank holds the whole embedding, since no other rank will supply the rest.
  Vocabulary(const std::string& prefix, int32_t size, int32_t hidden, bool is_rehearsal, TensorTable& table);

  void embed(const Pass& pass, Matrix<Bf16> out) const;
  // Every rank gets whole rows, so that each can sample for itself.
  void logits(const Pass& pass, Matrix<const Bf16> hidden, Matrix<float> out) const;

 private:
  Matrix<const Bf16> embedding_;
  Matrix<const Bf16> head_;
  int32_t first_embedded_token_;
};

}  // namespace moat

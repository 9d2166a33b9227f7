#pragma once

#include "model/capacity.h"
#include "model/pass.h"
#include "model/tensor_table.h"

namespace moat {

// Attention or feed-forward. Its constructor lists its tensors and lays out its cache and activations; the activations
// of all sublayers share one stretch of the workspace.
class Sublayer {
 public:
  virtual ~Sublayer() = default;
  virtual void finish_loading(Device& /*device*/) const {}
  // `out` gets this rank's part of a sum over the ranks.
  virtual void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const = 0;
};

struct SublayerSite {
  std::string prefix;  // of its tensors' names
  const Capacity& capacity;
  TensorTable& table;
  Arenas& arenas;

  // NAME.weight under the prefix.
  TensorSpec linear(const char* name, int32_t outputs, int32_t inputs, Split split) const {
    return linear_spec(prefix + name, outputs, inputs, split);
  }
  // The same, for the projection that ends a sublayer. Its dummy outputs are small, so that a token's own embedding
  // decides its routing; outputs that all tokens share would send them to the same experts.
  TensorSpec output_linear(const char* name, int32_t outputs, int32_t inputs) const {
    return linear_spec(prefix + name, outputs, inputs, Split::kColumns, 0.02F);
  }
  template <typename T = Bf16>
  Matrix<T> activations(int32_t cols) const {
    return arenas.workspace.matrix<T>(capacity.max_rows(), cols);
  }
};

}  // namespace moat

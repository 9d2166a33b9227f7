#pragma once

#include <cmath>

#include "base/matrix.h"
#include "base/numbers.h"

// Row-wise ops. In every op, sums are taken in fp32 or better, and rows never affect one another. Unless stated, a bf16
// matrix has a multiple of 8 columns and rows aligned to 16 bytes.
namespace moat {

// out = input * weight^T. `weight` may have any number of rows, so outputs need not be aligned.
struct LinearArgs {
  Matrix<const Bf16> input;
  Matrix<const Bf16> weight;
  Matrix<Bf16> out;  // one of the two
  Matrix<float> out_f32;
  bool accumulate = false;  // adds to the output
};

// out[i] = table[ids[i] - first_id], or zeros if the table has no such row.
struct GatherRowsArgs {
  Matrix<const Bf16> table;
  Matrix<const int32_t> ids;  // one column
  int32_t first_id = 0;
  Matrix<Bf16> out;
};

// weight * x / sqrt(mean(x^2) + epsilon) over whole rows, of which `out` gets its width's worth from `first_column`.
// `out` may be `input`.
struct RmsNormArgs {
  Matrix<const Bf16> input;
  const Bf16* weight = nullptr;
  float epsilon = 0;
  int32_t first_column = 0;
  Matrix<Bf16> out;
};

MOAT_HOST_DEVICE inline float sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

// SiTU, a tanh(g / a) sigmoid(g) * b tanh(u / b), or with caps of zero SiLU, g sigmoid(g) * u.
struct Activation {
  float gate_cap = 0;
  float up_cap = 0;

  MOAT_HOST_DEVICE bool is_capped() const { return gate_cap > 0; }
  MOAT_HOST_DEVICE float operator()(float gate, float up) const {
    if (!is_capped()) return gate * sigmoid(gate) * up;
    return gate_cap * tanhf(gate / gate_cap) * sigmoid(gate) * up_cap * tanhf(up / up_cap);
  }
};

struct GluArgs {
  Matrix<const Bf16> gate;
  Matrix<const Bf16> up;
  Activation activation;
  Matrix<Bf16> out;
};

inline constexpr int kMaxBankBlocks = 16;

// The residual stream between two sublayers, for each row:
//   sum = bf16(sum + delta), or delta alone if `starts_sum`
//   mixed = sum over v of softmax(mix_proj . N_mix_norm(v)) v,  with v running over the bank's blocks and the sum
//   out = N_norm(mixed)
// With no blocks, mixed is the sum, and the mix weights may be null. To bank a block, the caller gives the next one as
// `sum`, so nothing is copied.
struct ResidualArgs {
  Matrix<const Bf16> delta;
  Matrix<Bf16> sum;
  bool starts_sum = false;
  const Bf16* bank = nullptr;  // block b is laid out like `sum`, from bank + b * block_stride
  int32_t blocks = 0;
  int64_t block_stride = 0;
  const Bf16* mix_norm = nullptr;
  const Bf16* mix_proj = nullptr;
  const Bf16* norm = nullptr;
  float epsilon = 0;
  Matrix<Bf16> out;
  Matrix<Bf16> tap;  // optional: gets `mixed`, for a draft model
};

}  // namespace moat

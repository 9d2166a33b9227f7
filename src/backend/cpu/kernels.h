#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/mxfp4.h"
#include "ops/reference/kda_walk.h"

// The inner loops, which alone are compiled for each instruction set. The ops
// share work out among threads and call these. Unless stated, a count of values
// is a multiple of 8.
namespace moat::cpu {

// Rows of a product's input, each from Kernels::prepare.
using PreparedRows = std::span<const std::byte* const>;

// A product of up to this many rows is faster the more weight it is given at once.
inline constexpr int32_t kStreamingRows = 4;

// A softmax so far: the largest score, and the sum of exp(score - largest).
struct RunningSoftmax {
  float largest = -INFINITY;
  float total = 0;
};

// A logit's weight is exp((logit - max_logit) * inverse_temperature).
struct Tempering {
  float max_logit = 0;
  float inverse_temperature = 1;
};

using Logits = std::span<const float>;

// How many more floats than they give, kernels on logits may write.
inline constexpr int kSpareFloats = 16;

struct Kernels {
  std::string_view name;

  // Products. An output has the same bits whatever rows it is computed with.
  int32_t prepared_value_bytes;
  // A row may be prepared in parts of 32 values.
  void (*prepare)(const Bf16* values, int32_t count, std::byte* prepared);
  // out = inputs * weight^T. `out` needs room for a whole number of quads.
  void (*multiply)(PreparedRows inputs, Matrix<const Bf16> weight, Matrix<float> out);
  void (*multiply_mxfp4)(PreparedRows inputs, Mxfp4Matrix weight, Matrix<float> out);
  // sums += factors * values, which have a multiple of 64 columns.
  void (*combine)(Matrix<const float> factors, Matrix<const Bf16> values, Matrix<float> sums);

  // Rows.
  void (*widen)(const Bf16* values, int32_t count, float* out);
  void (*narrow)(const float* values, int32_t count, Bf16* out);  // any count
  void (*decode_e4m3)(const E4m3* values, int32_t count, Bf16* out);
  void (*add_scaled)(float factor, const Bf16* values, int32_t count, float* sums);
  void (*activate)(Activation activation, float* gates, const float* ups, int32_t count);
  void (*apply_gate)(const Bf16* gates, int32_t count, float* values);
  void (*rms_norm_row)(const RmsNormArgs& args, int32_t row);
  void (*residual_row)(const ResidualArgs& args, int32_t row);

  // Turns the first `visible` of kPageTokens scores into weights and the rest
  // into zeros, and rescales `sums` to match.
  void (*softmax_page)(float* scores, int32_t visible, float scale, RunningSoftmax& softmax, std::span<float> sums);
  void (*kda_advance)(const KdaArgs& args, int32_t head, const reference::KdaToken& token, KdaState& state,
                      const Bf16* gate, Bf16* out);

  // Logits, any number of them. Bounds are finite.
  float (*max_or_nan)(Logits logits);
  // Or their number, if there is none.
  int32_t (*first_at_least)(Logits logits, float bound);
  int32_t (*copy_between)(Logits logits, float low, float high, float* out);
  // Returns the weights' sum.
  float (*weigh)(Logits logits, Tempering tempering, float* weights);
  // Skips tokens from `first` on that are under `min_logit`, or whose
  // random_uniform is clearly over weight * `bar`.
  int32_t (*first_lucky)(Logits logits, int32_t first, float min_logit, Tempering tempering, uint64_t key, float bar);

  // A cache line more than is needed, so that rows do not fall in the same
  // sets.
  int64_t prepared_row_bytes(int32_t count) const { return int64_t{round_up(count, 32)} * prepared_value_bytes + 64; }
};

// Those that this processor runs, best first.
std::vector<Kernels> supported_kernels();

}  // namespace moat::cpu

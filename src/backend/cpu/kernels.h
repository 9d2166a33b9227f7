#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/product.h"
#include "ops/dense.h"
#include "ops/reference/kda_walk.h"

// The inner loops, which alone are compiled for each instruction set. The ops
// share work out among threads and call these. Unless stated, a count of values
// is a multiple of 8.
namespace moat::cpu {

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

  Bf16Product product;
  Bf16Product small_product;             // for those within attention, which are too small for matrix units
  Mxfp4Product streaming_mxfp4_product;  // up to kStreamingRows
  Mxfp4Product mxfp4_product;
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
};

// Those that this processor runs, best first.
std::vector<Kernels> supported_kernels();

}  // namespace moat::cpu

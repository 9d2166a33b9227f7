#pragma once

#include "ops/batch.h"
#include "ops/dense.h"

namespace moat {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxChosenExperts = 32;

// Chooses each row's experts by sigmoid(logit) + bias, best first and the lower id on a tie. The ids are distinct and
// valid for any logits, NaN included. A padding row gets kNone and weights of zero.
struct RouteArgs {
  Matrix<const float> logits;
  const float* bias = nullptr;
  const Row* rows = nullptr;
  bool renormalize = false;  // divides the weights, sigmoid(logit), by their sum
  float scale = 1;
  Matrix<int32_t> ids;    // dense: [rows, chosen]
  Matrix<float> weights;  // likewise
};

enum class ExpertFormat : int32_t { kBf16, kMxfp4 };

// One expert is one run of bytes. Before packing it holds, row-major as in the checkpoint: gate [inner, width],
// up [inner, width] and down [width, inner]; and for MXFP4, after all the codes, their scales in the same order.
// Both sizes are multiples of 32.
struct ExpertShape {
  ExpertFormat format = ExpertFormat::kMxfp4;
  int32_t width = 0;
  int32_t inner = 0;

  MOAT_HOST_DEVICE int64_t matrix_values() const { return int64_t{width} * inner; }
  MOAT_HOST_DEVICE int64_t matrix_bytes() const {
    return format == ExpertFormat::kBf16 ? 2 * matrix_values() : matrix_values() / 2;
  }
  MOAT_HOST_DEVICE int64_t scale_bytes() const {
    return format == ExpertFormat::kBf16 ? 0 : matrix_values() / kMxfp4Block;
  }
  MOAT_HOST_DEVICE int64_t bytes() const { return 3 * (matrix_bytes() + scale_bytes()); }
};

// Rewrites `count` consecutive experts in the layout that this back end's kernels read, which is the same size.
struct PackExpertsArgs {
  ExpertShape shape;
  int32_t count = 0;
  const std::byte* source = nullptr;
  std::byte* target = nullptr;
};

// out = sum over a row's experts of weight * down(activation(gate input, up input)). Ids of kNone add nothing.
struct ExpertsArgs {
  Matrix<const Bf16> input;
  Matrix<const int32_t> ids;
  Matrix<const float> weights;
  ExpertShape shape;
  const std::byte* const* experts = nullptr;  // packed, and each aligned to 64 bytes
  int32_t expert_count = 0;
  Activation activation;
  Matrix<Bf16> out;
};

// out[i] = sum over j, in order, of weights[i, j] * table[ids[i, j]]. Ids of kNone add nothing. It joins the outputs of
// experts that ran apart.
struct MixRowsArgs {
  Matrix<const Bf16> table;
  Matrix<const int32_t> ids;
  Matrix<const float> weights;
  Matrix<Bf16> out;
};

}  // namespace moat

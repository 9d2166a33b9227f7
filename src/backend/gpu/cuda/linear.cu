// Chooses the kernel for a product.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/skinny_linear.h"
#include "backend/gpu/sm90/linear.h"

namespace moat::gpu {
namespace {

constexpr int kMaxSkinnyRows = 16;
constexpr int kMinWgmmaRows = 1000000;

bool is_empty(const LinearArgs& product) { return product.input.rows == 0 || product.weight.rows == 0; }

bool are_back_to_back(std::span<const LinearArgs> products) {
  for (size_t i = 1; i < products.size(); ++i) {
    const Matrix<const Bf16> previous = products[i - 1].weight;
    const Matrix<const Bf16> weight = products[i].weight;
    if (weight.data != previous.row(previous.rows) || weight.stride != previous.stride) return false;
  }
  return true;
}

}  // namespace

bool CudaOps::try_streaming_linears(std::string_view op, std::span<const LinearArgs> products) {
  const StackedProducts stacked(products);
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_ && stacked.input.rows >= kMinWgmmaRows && sm90::try_linears(gpu(), stacked)) {
      note_kernel(op, "wgmma split");
      return true;
    }
  }
  if (stacked.input.rows > kMaxSkinnyRows) return false;
  note_kernel(op, "mma skinny");
  skinny_linears(gpu(), stacked);
  return true;
}

void CudaOps::linear(const LinearArgs& args) {
  if (is_empty(args) || try_streaming_linears("linear", {&args, 1})) return;
  if (blas_ && blas_->try_linear(args)) {
    note_kernel("linear", "cuBLASLt");
    return;
  }
  note_kernel("linear", "mma skinny, for want of cuBLASLt", /*is_fallback=*/true);
  skinny_linears(gpu(), StackedProducts({&args, 1}));
}

void CudaOps::linears(std::span<const LinearArgs> products) {
  const bool can_stack = !products.empty() && !is_empty(products[0]) && are_back_to_back(products);
  if (!can_stack || !try_streaming_linears("linears", products)) Ops::linears(products);
}

void CudaOps::glu_norm_linear(const GluArgs& glu_part, const RmsNormArgs& norm_part, const LinearArgs& product) {
  if (!is_empty(product) && try_skinny_glu_norm_linear(gpu(), glu_part, norm_part, product)) {
    note_kernel("glu_norm_linear", "mma skinny");
    return;
  }
  Ops::glu_norm_linear(glu_part, norm_part, product);
}

}  // namespace moat::gpu

// Chooses the kernel for a product.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/skinny_linear.h"

namespace moat::gpu {
namespace {

constexpr int kMaxSkinnyRows = 16;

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

void CudaOps::linear(const LinearArgs& args) {
  if (is_empty(args)) return;
  const bool is_skinny = args.input.rows <= kMaxSkinnyRows;
  if (!is_skinny && blas_ && blas_->try_linear(args)) {
    note_kernel("linear", "cuBLASLt");
    return;
  }
  note_kernel("linear", is_skinny ? "mma skinny" : "mma skinny, for want of cuBLASLt", !is_skinny);
  skinny_linears(gpu(), {&args, 1});
}

void CudaOps::linears(std::span<const LinearArgs> products) {
  if (products.empty() || is_empty(products[0]) || products[0].input.rows > kMaxSkinnyRows ||
      !are_back_to_back(products)) {
    Ops::linears(products);
    return;
  }
  note_kernel("linears", "mma skinny");
  skinny_linears(gpu(), products);
}

void CudaOps::glu_norm_linear(const GluArgs& glu_part, const RmsNormArgs& norm_part, const LinearArgs& product) {
  if (!is_empty(product) && try_skinny_glu_norm_linear(gpu(), glu_part, norm_part, product)) {
    note_kernel("glu_norm_linear", "mma skinny");
    return;
  }
  Ops::glu_norm_linear(glu_part, norm_part, product);
}

}  // namespace moat::gpu

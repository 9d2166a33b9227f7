// Chooses the kernel for a product.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/skinny_linear.h"
#include "backend/gpu/cuda/spread_sums.h"
#include "backend/gpu/sm90/linear.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

constexpr int kMaxSkinnyRows = 16;
constexpr int kMaxLoneWgmmaRows = 64;  // beyond this, only a stack of products gains on cuBLASLt
constexpr int kMaxStackedRows = 1024;  // beyond this, each product fills the GPU

bool is_empty(const LinearArgs& product) { return product.input.rows == 0 || product.weight.rows == 0; }

// Takes one product in fp32, as many rows at a time as the scratch memory holds, and hands out its sums.
bool try_blas_through_scratch(const Gpu& gpu, Blas& blas, const StackedProducts& products, std::byte* scratch) {
  const int64_t stride = round_up(products.weight.rows, kVectorValues);
  const auto most_rows = static_cast<int32_t>(kBaseScratchBytes / (stride * sizeof(float)));
  if (most_rows == 0) return false;
  for (int32_t first = 0; first < products.input.rows; first += most_rows) {
    const int32_t rows = std::min(most_rows, products.input.rows - first);
    const Matrix<float> sums{reinterpret_cast<float*>(scratch), rows, products.weight.rows, stride};
    const LinearArgs whole{.input = products.input.row_range(first, rows), .weight = products.weight, .out_f32 = sums};
    if (!blas.try_linear(whole)) skinny_linears(gpu, StackedProducts({&whole, 1}));
    spread_sums(gpu, products, sums, first);
  }
  return true;
}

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
    const bool gains = products.size() > 1 || stacked.input.rows <= kMaxLoneWgmmaRows;
    if (use_sm90_ && gains && sm90::try_linears(gpu(), stacked)) {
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
  const StackedProducts alone({&args, 1});
  // Some of the library's kernels round a product to bf16 before they add it.
  const bool adds_to_bf16 = args.accumulate && args.out;
  if (blas_ && (adds_to_bf16 ? try_blas_through_scratch(gpu(), *blas_, alone, scratch(kBaseScratchBytes))
                             : blas_->try_linear(args))) {
    note_kernel("linear", "cuBLASLt");
    return;
  }
  note_kernel("linear", "mma skinny, for want of cuBLASLt", /*is_fallback=*/true);
  skinny_linears(gpu(), alone);
}

void CudaOps::linears(std::span<const LinearArgs> products) {
  const bool can_stack = !products.empty() && !is_empty(products[0]) && are_back_to_back(products);
  if (can_stack && try_streaming_linears("linears", products)) return;
  if (can_stack && blas_ && products[0].input.rows <= kMaxStackedRows &&
      try_blas_through_scratch(gpu(), *blas_, StackedProducts(products), scratch(kBaseScratchBytes))) {
    note_kernel("linears", "cuBLASLt stacked");
    return;
  }
  Ops::linears(products);
}

void CudaOps::glu_norm_linear(const GluArgs& glu_part, const RmsNormArgs& norm_part, const LinearArgs& product) {
  if (!is_empty(product) && try_skinny_glu_norm_linear(gpu(), glu_part, norm_part, product)) {
    note_kernel("glu_norm_linear", "mma skinny");
    return;
  }
  Ops::glu_norm_linear(glu_part, norm_part, product);
}

}  // namespace moat::gpu

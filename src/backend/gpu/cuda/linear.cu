// Chooses the kernel for a product.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/skinny_linear.h"
#include "backend/gpu/cuda/spread_sums.h"
#include "backend/gpu/sm90/linear.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

constexpr int kMaxSkinnyRows = 32;
constexpr int kMaxStackedRows = 1024;  // beyond this, each product fills the GPU

constexpr std::string_view kSkinny = "mma skinny";
constexpr std::string_view kLibrary = "cuBLASLt";

struct Candidate {
  std::string_view name;
  int32_t wgmma_splits = 0;
};

// The best inside a model on an H200. Any wgmma kernels come first, in their order of merit.
std::string_view built_in_choice(const StackedProducts& products, bool is_lone, const Candidate& first) {
  const int32_t rows = products.input.rows;
  const Matrix<const Bf16> weight = products.weight;
  const bool is_bound_by_output = rows > 64 && weight.rows > 2 * weight.cols;
  const bool is_bound_by_arithmetic = rows > 128 && int64_t{weight.rows} * weight.cols > 32 * kMiB;
  if (first.wgmma_splits > 0 && !(is_lone && (is_bound_by_output || is_bound_by_arithmetic))) return first.name;
  return rows <= 16 ? kSkinny : kLibrary;
}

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

void CudaOps::stacked_linears(std::string_view op, std::span<const LinearArgs> parts) {
  const StackedProducts products(parts);
  std::vector<Candidate> candidates;
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_) {
      for (const auto& [name, blocks] : sm90::linear_splits(gpu(), products)) candidates.push_back({name, blocks});
    }
  }
  candidates.push_back({kLibrary});
  if (products.input.rows <= kMaxSkinnyRows) candidates.push_back({kSkinny});
  const bool is_lone = parts.size() == 1;
  const Candidate chosen =
      table_->choose({std::string(op), {products.weight.cols, products.weight.rows}, products.input.rows}, candidates,
                     built_in_choice(products, is_lone, candidates[0]));

  if constexpr (kBuiltWithSm90) {
    if (chosen.wgmma_splits > 0) {
      note_kernel(op, chosen.name);
      return sm90::split_linears(gpu(), products, chosen.wgmma_splits);
    }
  }
  if (chosen.name == kLibrary && blas_) {
    // Some of the library's kernels round a product to bf16 before they add it.
    const bool is_direct = is_lone && !(parts[0].accumulate && parts[0].out);
    if (is_direct ? blas_->try_linear(parts[0])
                  : try_blas_through_scratch(gpu(), *blas_, products, scratch(kBaseScratchBytes))) {
      return note_kernel(op, kLibrary);
    }
  }
  const bool is_fallback = chosen.name != kSkinny;
  note_kernel(op, is_fallback ? "mma skinny, for want of cuBLASLt" : kSkinny, is_fallback);
  skinny_linears(gpu(), products);
}

void CudaOps::linear(const LinearArgs& args) {
  if (!is_empty(args)) stacked_linears("linear", {&args, 1});
}

void CudaOps::linears(std::span<const LinearArgs> products) {
  const bool stacks = !products.empty() && !is_empty(products[0]) && products[0].input.rows <= kMaxStackedRows &&
                      are_back_to_back(products);
  stacks ? stacked_linears("linears", products) : Ops::linears(products);
}

void CudaOps::overlap(const std::function<void()>& collective, const std::function<void()>& work) {
  if (!side_stream_) return Ops::overlap(collective, work);
  side_stream_->fork();
  collective();  // queued first, so that it finds room on the SMs
  {
    const auto restore = [this](void* stream) { use_stream(stream); };
    const std::unique_ptr<void, decltype(restore)> main_stream(gpu().stream, restore);
    use_stream(side_stream_->handle());
    work();
  }
  side_stream_->join();
}

}  // namespace moat::gpu

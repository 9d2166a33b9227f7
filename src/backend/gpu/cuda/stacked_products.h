#pragma once

#include <algorithm>
#include <span>

#include "backend/gpu/portable/kernel.h"
#include "ops/ops.h"

namespace moat::gpu {

// Products of one input whose weights lie back to back, seen as one.
struct StackedProducts {
  Matrix<const Bf16> input;
  Matrix<const Bf16> weight;
  LinearArgs parts[Ops::kMaxSharedInputLinears];

  explicit StackedProducts(std::span<const LinearArgs> products)
      : input(products[0].input), weight(products[0].weight) {
    std::ranges::copy(products, parts);
    for (const LinearArgs& product : products.subspan(1)) weight.rows += product.weight.rows;
  }

  // Calls visit(product, column) for the product that has this row of the weights, if any.
  template <typename Visit>
  __device__ __forceinline__ void at_output(int weight_row, Visit visit) const {
#pragma unroll
    for (const LinearArgs& product : parts) {
      if (weight_row >= 0 && weight_row < product.weight.rows) visit(product, weight_row);
      weight_row -= product.weight.rows;
    }
  }
};

}  // namespace moat::gpu

#pragma once

#include "backend/gpu/cuda/stacked_products.h"
#include "backend/gpu/gpu.h"

namespace moat::gpu {

// Stores the sums of the stacked product, or adds them, to each part's output from `first_row` on.
void spread_sums(const Gpu& gpu, const StackedProducts& products, Matrix<const float> sums, int32_t first_row);

}  // namespace moat::gpu

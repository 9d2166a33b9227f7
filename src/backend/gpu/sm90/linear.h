#pragma once

#include "backend/gpu/cuda/stacked_products.h"
#include "backend/gpu/gpu.h"

namespace moat::gpu::sm90 {

// For a decode step's rows. Returns false, having done nothing, if the arguments do not suit.
bool try_linears(const Gpu& gpu, const StackedProducts& products);

}  // namespace moat::gpu::sm90

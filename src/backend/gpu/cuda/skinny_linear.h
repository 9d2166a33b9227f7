#pragma once

#include "backend/gpu/cuda/stacked_products.h"
#include "backend/gpu/gpu.h"

// Products with so few rows that reading the weights is all their cost.
namespace moat::gpu {

// Any number of rows is right, but the weights are read again for every 32.
void skinny_linears(const Gpu& gpu, const StackedProducts& products);

}  // namespace moat::gpu

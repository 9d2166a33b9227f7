#pragma once

#include <span>

#include "backend/gpu/gpu.h"
#include "ops/dense.h"

// Products with so few rows that reading the weights is all their cost.
namespace moat::gpu {

// The products have one input, and their weights lie back to back. Any number of rows is right, but the weights are
// read again for every 32.
void skinny_linears(const Gpu& gpu, std::span<const LinearArgs> products);

// Keeps the product's input in shared memory. Returns false, having done nothing, if the arguments do not suit.
bool try_skinny_glu_norm_linear(const Gpu& gpu, const GluArgs& glu_part, const RmsNormArgs& norm_part,
                                const LinearArgs& product);

}  // namespace moat::gpu

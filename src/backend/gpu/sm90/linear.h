#pragma once

#include <string_view>
#include <vector>

#include "backend/gpu/cuda/stacked_products.h"
#include "backend/gpu/gpu.h"

// Products of a decode step's rows.
namespace moat::gpu::sm90 {

// Among how many blocks a range of the weights' rows is divided by column.
struct LinearSplit {
  std::string_view name;
  int32_t blocks = 0;
};

// Those that can take these products, the likeliest to be fastest first.
std::vector<LinearSplit> linear_splits(const Gpu& gpu, const StackedProducts& products);

void split_linears(const Gpu& gpu, const StackedProducts& products, int32_t splits);

}  // namespace moat::gpu::sm90

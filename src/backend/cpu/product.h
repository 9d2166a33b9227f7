#pragma once

#include <span>

#include "base/matrix.h"
#include "base/numbers.h"

// Weights are read as the checkpoint lays them out. It is the inputs, which are far smaller, that a product rearranges.
namespace moat::cpu {

// Both parts are dense and row-major, at any alignment.
struct Mxfp4Matrix {
  const uint8_t* codes = nullptr;
  const uint8_t* scales = nullptr;
  int32_t rows = 0;
  int32_t cols = 0;

  Mxfp4Matrix row_range(int32_t first, int32_t count) const {
    const int64_t values = int64_t{first} * cols;
    return {codes + values / 2, scales + values / kMxfp4Block, count, cols};
  }
};

// Some rows of a product's input, in the form that it reads. `data` is aligned to 64 bytes.
struct Panel {
  std::byte* data = nullptr;
  int32_t rows = 0;
  int32_t cols = 0;
};

// A panel may be filled in parts that start at multiples of this.
inline constexpr int32_t kPanelPartColumns = 512;
inline constexpr int32_t kMaxPanelRows = 96;

struct PanelFormat {
  int32_t tile_rows;    // panels of a multiple of this waste no work
  int64_t cache_bytes;  // a larger panel would not stay in the second cache
  int64_t (*bytes)(int32_t rows, int32_t cols);
  // Takes columns `first` to `end` from a pointer to the start of each row.
  void (*fill)(const Bf16* const* rows, int32_t first, int32_t end, Panel panel);
};

// An output has the same bits whatever rows it is computed with.
template <typename Weight>
struct Product {
  PanelFormat format;
  // out = inputs * weight^T. `out` needs room for a multiple of 4 columns.
  void (*multiply)(Panel inputs, Weight weight, Matrix<float> out);
};

using Bf16Product = Product<Matrix<const Bf16>>;
using Mxfp4Product = Product<Mxfp4Matrix>;

}  // namespace moat::cpu

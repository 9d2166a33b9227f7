#pragma once

#include <array>

#include "ops/experts.h"

// Packed MXFP4 matrices. Products take four rows at a time, so a block of 32
// columns of four rows is 32 words of 16 bits: word c has column c, and row r
// in nibble r. Their four scales are adjacent likewise. Blocks are in row-major
// order, and each matrix stays where it is in the checkpoint's expert.
namespace moat::cpu {

inline constexpr int kQuadRows = 4;

struct Mxfp4Matrix {
  const uint16_t* codes = nullptr;
  const uint8_t* scales = nullptr;
  int32_t rows = 0;
  int32_t cols = 0;

  // Both are multiples of kQuadRows.
  Mxfp4Matrix row_range(int32_t first, int32_t count) const {
    const int64_t values = int64_t{first} * cols;
    return {codes + values / 4, scales + values / kMxfp4Block, count, cols};
  }
};

// The 16 values that codes have under one scale, so that decoding is a shuffle.
// Subnormal ones are zero.
struct alignas(64) Mxfp4Table {
  Bf16 values[32];  // twice over, for a shuffle that reads five bits
  uint8_t low_bytes[16];
  uint8_t high_bytes[16];
};

const std::array<Mxfp4Table, 256>& mxfp4_tables();

// `source` and `target` do not overlap.
void pack_mxfp4_expert(const ExpertShape& shape, const std::byte* source, std::byte* target);

}  // namespace moat::cpu

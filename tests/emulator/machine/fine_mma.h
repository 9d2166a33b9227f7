#pragma once

#include <cstdint>

// The fp16 and tf32 forms of mma.
namespace moat::emulator {

uint32_t pack_f16(float low, float high);
float f16_half(uint32_t pair, int half);

// A lane's `depth` terms of rows lane / 4 and lane / 4 + 8 of a, and of column lane / 4 of b.
struct FineMma {
  float* sum = nullptr;
  int depth = 0;
  float a[2][4] = {};
  float b[4] = {};
};
void fine_mma(FineMma& operands);

}  // namespace moat::emulator

#include "emulator/machine/fine_mma.h"

#include <algorithm>

#include "base/numbers.h"
#include "emulator/machine/machine.h"

namespace moat::emulator {
namespace {

uint32_t f16_bits(float value) { return bit_cast<uint16_t>(static_cast<_Float16>(value)); }

void run_fine_mma(std::span<void* const> lanes) {
  if (std::ranges::count(lanes, nullptr) > 0) fail("An mma ran after a lane had exited");
  const auto operands = [&](int lane) -> const FineMma& { return *static_cast<const FineMma*>(lanes[lane]); };
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int column = lane % 4 * 2 + i % 2;
      for (int member = 0; member < 4; ++member) {
        const FineMma& left = operands(lane / 4 * 4 + member);
        const FineMma& right = operands(column * 4 + member);
        for (int k = 0; k < left.depth; ++k) operands(lane).sum[i] += left.a[i / 2][k] * right.b[k];
      }
    }
  }
}

}  // namespace

uint32_t pack_f16(float low, float high) { return f16_bits(low) | f16_bits(high) << 16; }

float f16_half(uint32_t pair, int half) {
  return static_cast<float>(bit_cast<_Float16>(static_cast<uint16_t>(pair >> (16 * half))));
}

void fine_mma(FineMma& operands) { run_with_warp(run_fine_mma, &operands); }

}  // namespace moat::emulator

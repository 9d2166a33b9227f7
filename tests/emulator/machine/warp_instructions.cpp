#include "emulator/machine/warp_instructions.h"

#include "base/numbers.h"
#include "emulator/machine/machine.h"

namespace moat::emulator {
namespace {

using Lanes = std::span<void* const>;
constexpr int kPtxWarpSize = 32;

template <typename Operands>
Operands& operands_of(Lanes lanes, int lane) {
  if (lanes[lane] == nullptr) fail("An instruction that needs the whole warp ran after a lane had exited");
  return *static_cast<Operands*>(lanes[lane]);
}

struct Shuffle {
  uint64_t given;
  int source_lane;
  uint64_t taken;
};

void run_shuffle(Lanes lanes) {
  for (void* lane : lanes) {
    if (lane == nullptr) continue;
    auto& own = *static_cast<Shuffle*>(lane);
    const auto* source = static_cast<const Shuffle*>(lanes[own.source_lane & (lanes.size() - 1)]);
    own.taken = source != nullptr ? source->given : ~uint64_t{0};
  }
}

void run_ballot(Lanes lanes) {
  uint64_t votes = 0;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    if (lanes[lane] != nullptr) votes |= *static_cast<uint64_t*>(lanes[lane]) << lane;
  }
  for (void* lane : lanes) {
    if (lane != nullptr) *static_cast<uint64_t*>(lane) = votes;
  }
}

struct Mma {
  float* sum;
  const uint32_t* a;
  uint32_t b[2];
};

float half_of(uint32_t pair, int half) { return to_float(Bf16{static_cast<uint16_t>(pair >> (16 * half))}); }

void run_mma(Lanes lanes) {
  float a[16][16];
  float b[16][8];
  for (int lane = 0; lane < kPtxWarpSize; ++lane) {
    const Mma& own = operands_of<Mma>(lanes, lane);
    const int group = lane / 4;
    for (int half = 0; half < 2; ++half) {
      const int k = lane % 4 * 2 + half;
      for (int i = 0; i < 4; ++i) a[group + i % 2 * 8][k + i / 2 * 8] = half_of(own.a[i], half);
      for (int i = 0; i < 2; ++i) b[k + i * 8][group] = half_of(own.b[i], half);
    }
  }
  float product[16][8] = {};
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 8; ++n) product[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kPtxWarpSize; ++lane) {
    float* sum = operands_of<Mma>(lanes, lane).sum;
    for (int i = 0; i < 4; ++i) sum[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
  }
}

struct Ldmatrix {
  uint32_t* out;
  int matrices;
  bool transposed;
  const void* row;
};

void run_ldmatrix(Lanes lanes) {
  const Ldmatrix& first = operands_of<Ldmatrix>(lanes, 0);
  for (int matrix = 0; matrix < first.matrices; ++matrix) {
    uint16_t values[8][8];
    for (int row = 0; row < 8; ++row) {
      const void* address = operands_of<Ldmatrix>(lanes, matrix * 8 + row).row;
      check_shared_16(address);
      memcpy(values[row], address, sizeof(values[row]));
    }
    for (int lane = 0; lane < kPtxWarpSize; ++lane) {
      const auto value = [&](int half) -> uint32_t {
        const int along = lane % 4 * 2 + half;
        return first.transposed ? values[along][lane / 4] : values[lane / 4][along];
      };
      operands_of<Ldmatrix>(lanes, lane).out[matrix] = value(0) | value(1) << 16;
    }
  }
}

}  // namespace

uint64_t shuffle_bits(uint64_t bits, int source_lane) {
  Shuffle operands{bits, source_lane, 0};
  run_with_warp(run_shuffle, &operands);
  return operands.taken;
}

uint64_t ballot(bool vote) {
  uint64_t votes = vote ? 1 : 0;
  run_with_warp(run_ballot, &votes);
  return votes;
}

void sync_warp() {
  run_with_warp([](Lanes /*lanes*/) {}, nullptr);
}

void mma_m16n8k16_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Mma operands{sum, a, {b0, b1}};
  run_with_warp(run_mma, &operands);
}

void ldmatrix(uint32_t* out, int matrices, bool transposed, const void* row) {
  Ldmatrix operands{out, matrices, transposed, row};
  run_with_warp(run_ldmatrix, &operands);
}

}  // namespace moat::emulator

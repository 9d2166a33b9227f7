#include "emulator/machine/wave_instructions.h"

#include <algorithm>
#include <cstring>

#include "emulator/machine/machine.h"

namespace moat::emulator {
namespace {

using Lanes = std::span<void* const>;
constexpr int kLanes = 64;
constexpr int kSide = 16;

template <typename Operands>
Operands& operands_of(Lanes lanes, int lane) {
  if (lanes[lane] == nullptr) fail("An instruction that needs the whole wave ran after a lane had exited");
  return *static_cast<Operands*>(lanes[lane]);
}

// A[i][k] and B[k][j] lie in lane 16 (k / depth) + i or j, and D[i][j] in register i % 4 of lane 16 (i / 4) + j.
void run_mfma(Lanes lanes) {
  const int depth = operands_of<Mfma>(lanes, 0).depth;
  const bool is_interleaved = planted_layout_error == LayoutError::kSecondOperandInterleaved;
  float a[kSide][32];
  float b[32][kSide];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mfma& own = operands_of<Mfma>(lanes, lane);
    for (int item = 0; item < depth; ++item) {
      const int k = lane / kSide * depth + item;
      a[lane % kSide][k] = own.a[item];
      b[is_interleaved ? 4 * item + lane / kSide : k][lane % kSide] = own.b[item];
    }
  }
  float d[kSide][kSide] = {};
  for (int i = 0; i < kSide; ++i) {
    for (int k = 0; k < 4 * depth; ++k) {
      for (int j = 0; j < kSide; ++j) d[i][j] += a[i][k] * b[k][j];
    }
  }
  const bool is_transposed = planted_layout_error == LayoutError::kSumsTransposed;
  for (int i = 0; i < kSide; ++i) {
    for (int j = 0; j < kSide; ++j) {
      operands_of<Mfma>(lanes, kSide * (i / 4) + j).sum[i % 4] += is_transposed ? d[j][i] : d[i][j];
    }
  }
}

struct TransposedRead {
  std::array<uint16_t, 4> read;
  std::array<uint16_t, 4> result;
};

// Within 16 lanes, value n of lane l is value l % 4 of what lane 4 n + l / 4 read.
void run_transposed_read(Lanes lanes) {
  const bool is_in_quads = planted_layout_error == LayoutError::kTransposeInQuads;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int n = 0; n < 4; ++n) {
      const int source = is_in_quads ? lane / 4 * 4 + n : lane / kSide * kSide + 4 * n + lane % kSide / 4;
      operands_of<TransposedRead>(lanes, lane).result[n] = operands_of<TransposedRead>(lanes, source).read[lane % 4];
    }
  }
}

void run_uniform(Lanes lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (operands_of<uint64_t>(lanes, lane) != operands_of<uint64_t>(lanes, 0)) {
      fail("A value that goes to a scalar register differs among lanes");
    }
  }
}

}  // namespace

void mfma_16x16(Mfma& operands) { run_with_warp(run_mfma, &operands); }

uint64_t ds_read_b64_tr_b16(const void* lds) {
  const auto address = reinterpret_cast<uintptr_t>(lds);
  if (address % 8 != 0) fail("A transposed read is not aligned to 8 bytes");
  check_shared_16(static_cast<const std::byte*>(lds) - address % 16);
  TransposedRead operands{};
  std::memcpy(operands.read.data(), lds, sizeof(operands.read));
  run_with_warp(run_transposed_read, &operands);
  uint64_t result = 0;
  std::memcpy(&result, operands.result.data(), sizeof(result));
  return result;
}

// The wave has one target, and each lane's bytes follow those of the lane before.
void global_load_lds_dwordx4(void* wave_target, const void* source) {
  check_uniform(reinterpret_cast<uintptr_t>(wave_target));
  start_copy_16(static_cast<std::byte*>(wave_target) + size_t{16} * (position.thread.x % kLanes), source);
  commit_copies();
}

void check_uniform(uint64_t value) { run_with_warp(run_uniform, &value); }

}  // namespace moat::emulator

#pragma once

#include <array>
#include <cstdint>

// gfx950's instructions that a wave runs together. docs/amd.md names the sources of each layout.
namespace moat::emulator {

// Layouts that the hardware does not have, for tests which show that a kernel's reliance on the true one is checked.
enum class LayoutError { kNone, kSumsTransposed, kSecondOperandInterleaved, kTransposeInQuads, kHighNibbleFirst };
inline LayoutError planted_layout_error = LayoutError::kNone;

// A 16 x 16 product, for which each lane gives `depth` values of a and of b.
struct Mfma {
  int depth = 0;
  std::array<float, 8> a{};
  std::array<float, 8> b{};
  std::array<float, 4> sum{};
};
void mfma_16x16(Mfma& operands);

uint64_t ds_read_b64_tr_b16(const void* lds);
void global_load_lds_dwordx4(void* wave_target, const void* source);

// Fails unless every lane gives the same value.
void check_uniform(uint64_t value);

}  // namespace moat::emulator

#pragma once

#include <cstdint>

// Instructions that a warp runs together, modelled on the PTX manual. Each is called by the thread that is running.
namespace moat::emulator {

uint64_t shuffle_bits(uint64_t bits, int source_lane);
uint64_t ballot(bool vote);
void sync_warp();

void mma_m16n8k16_bf16(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void ldmatrix(uint32_t* out, int matrices, bool transposed, const void* row);

}  // namespace moat::emulator

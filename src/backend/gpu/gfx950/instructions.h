#pragma once

#include "backend/gpu/gfx950/registers.h"

// Every gfx950 instruction that a kernel names. The emulator has a twin of this header, and docs/amd.md gives the
// sources for each layout. All 64 lanes must be active for those that work across the wave.
namespace moat::gpu::gfx950 {

// sum + a b^T. A lane supplies row group_lane() of both: the lane_group()'th quarter of its columns. Entry i of its sum
// is the product of a's row 4 lane_group() + i and b's row group_lane().
__device__ __forceinline__ Quad mfma_bf16(Operand a, Operand b, Quad sum) {
  using Values = Packed<__bf16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_bf16(__builtin_bit_cast(Values, a), __builtin_bit_cast(Values, b), sum, 0,
                                                 0, 0);
}
__device__ __forceinline__ Quad mfma_f16(Operand a, Operand b, Quad sum) {
  using Values = Packed<_Float16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_f16(__builtin_bit_cast(Values, a), __builtin_bit_cast(Values, b), sum, 0, 0,
                                                0);
}
__device__ __forceinline__ Quad mfma_f16(HalfOperand a, HalfOperand b, Quad sum) {
  using Values = Packed<_Float16, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16f16(__builtin_bit_cast(Values, a), __builtin_bit_cast(Values, b), sum, 0, 0,
                                               0);
}
__device__ __forceinline__ Quad mfma_f32(float a, float b, Quad sum) {
  return __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, sum, 0, 0, 0);
}

// Rounds to nearest even.
__device__ __forceinline__ HalfOperand narrow_f16(Quad v) {
  return __builtin_bit_cast(HalfOperand, __builtin_convertvector(v, Packed<_Float16, 4>));
}

// Eight codes, lowest nibble first, times 2^(scale - 127), as bf16. Only the exponent of the float is read.
__device__ __forceinline__ Operand widen_mxfp4(uint32_t codes, uint8_t scale) {
  const float factor = __uint_as_float(uint32_t{scale} << 23);
  return Operand{__builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, factor, 0)),
                 __builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, factor, 1)),
                 __builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, factor, 2)),
                 __builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, factor, 3))};
}

// Four codes, lowest byte first, as bf16.
__device__ __forceinline__ HalfOperand widen_e4m3(uint32_t codes) {
  return HalfOperand{__builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(codes, 1.0F, false)),
                     __builtin_bit_cast(uint32_t, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(codes, 1.0F, true))};
}

// A group reads 4 x 16 values from the LDS. Its lane l points at columns 4 (l % 4) onwards of row l / 4, and gets
// column l.
__device__ __forceinline__ HalfOperand read_transposed(const void* lds) {
  using Pointer = __attribute__((address_space(3))) Packed<short, 4>*;
  return __builtin_bit_cast(HalfOperand, __builtin_amdgcn_ds_read_tr16_b64_v4i16((Pointer)lds));
}

// A value that is the same in every lane, moved to a scalar register.
__device__ __forceinline__ int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }
__device__ __forceinline__ int wave() { return uniform(warp_index()); }

// Starts copying each lane's 16 bytes to wave_target[lane], past the registers. This is assembly because, given the
// builtin, the compiler would wait for every copy before any read of the LDS. M0 needs a cycle before it is used.
__device__ __forceinline__ void copy_to_lds(Operand* wave_target, const void* source) {
  using Pointer = __attribute__((address_space(3))) Operand*;
  const int offset = uniform(static_cast<int>(reinterpret_cast<uintptr_t>((Pointer)wave_target)));
  asm volatile("s_mov_b32 m0, %0\n\ts_nop 0\n\tglobal_load_lds_dwordx4 %1, off" ::"s"(offset), "v"(source) : "memory");
}

// Until all but this wave's latest kPending copies have landed. Other loads and stores share the count, which can only
// make the wait longer.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  static_assert(kPending < 64);
  asm volatile("s_waitcnt vmcnt(%0)" ::"n"(kPending) : "memory");
}

// No load or matrix instruction is moved across this, so the loads before it are in flight together. To save registers,
// the compiler would otherwise sink each to its use.
__device__ __forceinline__ void keep_loads_together() {
  constexpr int kArithmeticMayCross = 0x2 | 0x4 | 0x400;  // vector, scalar and transcendental
  __builtin_amdgcn_sched_barrier(kArithmeticMayCross);
}

// Makes the compiler wait here for a loaded value, and not at its first use.
template <typename T>
__device__ __forceinline__ void wait_for_load(T& value) {
  asm volatile("" : "+v"(value));
}

// With a 64-bit address, which no pool's size or place can overflow. A plain load through a pointer of unknown origin
// would be a flat one, which holds up reads of the LDS too.
template <typename T>
__device__ __forceinline__ T load(const void* global) {
  return *(const __attribute__((address_space(1))) T*)global;
}

// Through the scalar cache, so that it need not queue behind copies. The index is the same in every lane, and this
// kernel does not write the table.
__device__ __forceinline__ int32_t load_uniform(const int32_t* table, int index) {
  return ((const __attribute__((address_space(4))) int32_t*)table)[uniform(index)];
}

}  // namespace moat::gpu::gfx950

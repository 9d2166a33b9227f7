#pragma once

#include "backend/gpu/gfx950/registers.h"
#include "emulator/machine/fine_mma.h"
#include "emulator/machine/wave_instructions.h"

// The twin of src/backend/gpu/gfx950/instructions.h, which documents these.
namespace moat::gpu::gfx950 {

// `value_of(operand, index)` decodes one of a lane's values.
template <int kDepth, typename Bits, typename Decode>
Quad emulated_mfma(Bits a, Bits b, Quad sum, Decode value_of) {
  emulator::Mfma operands{.depth = kDepth, .sum = {sum[0], sum[1], sum[2], sum[3]}};
  for (int i = 0; i < kDepth; ++i) {
    operands.a[i] = value_of(a, i);
    operands.b[i] = value_of(b, i);
  }
  emulator::mfma_16x16(operands);
  return Quad{operands.sum[0], operands.sum[1], operands.sum[2], operands.sum[3]};
}

// Not inlined, since kernels unroll hundreds of them.
[[gnu::noinline]] inline Quad mfma_bf16(Operand a, Operand b, Quad sum) {
  return emulated_mfma<8>(
      a, b, sum, [](Operand bits, int i) { return i % 2 == 0 ? low_bf16(bits[i / 2]) : high_bf16(bits[i / 2]); });
}
template <typename Bits>
[[gnu::noinline]] Quad mfma_f16(Bits a, Bits b, Quad sum) {
  return emulated_mfma<sizeof(Bits) / 2>(a, b, sum,
                                         [](Bits bits, int i) { return emulator::f16_half(bits[i / 2], i % 2); });
}
[[gnu::noinline]] inline Quad mfma_f32(float a, float b, Quad sum) {
  return emulated_mfma<1>(a, b, sum, [](float value, int /*index*/) { return value; });
}

inline HalfOperand narrow_f16(Quad v) {
  return HalfOperand{emulator::pack_f16(v[0], v[1]), emulator::pack_f16(v[2], v[3])};
}

[[gnu::noinline]] inline Operand widen_mxfp4(uint32_t codes, uint8_t scale) {
  const int first_shift = emulator::planted_layout_error == emulator::LayoutError::kHighNibbleFirst ? 4 : 0;
  Operand out = {};
  for (int byte = 0; byte < 4; ++byte, codes >>= 8) {
    out[byte] = pack_bf16(mxfp4_value(codes >> first_shift) * mxfp4_scale(scale),
                          mxfp4_value(codes >> (4 - first_shift)) * mxfp4_scale(scale));
  }
  return out;
}

inline HalfOperand widen_e4m3(uint32_t codes) {
  const auto value = [&](int byte) { return to_float(E4m3{static_cast<uint8_t>(codes >> (8 * byte))}); };
  return narrow_bf16(Quad{value(0), value(1), value(2), value(3)});
}

inline HalfOperand read_transposed(const void* lds) { return bit_cast<HalfOperand>(emulator::ds_read_b64_tr_b16(lds)); }

inline int uniform(int value) {
  emulator::check_uniform(value);
  return value;
}
inline int wave() { return warp_index(); }

inline void copy_to_lds(Operand* wave_target, const void* source) {
  emulator::global_load_lds_dwordx4(wave_target, source);
}

template <int kPending>
void wait_for_copies() {
  emulator::wait_copies(kPending);
}

inline void keep_loads_together() {}

template <typename T>
void wait_for_load(T& /*value*/) {}

template <typename T>
T load(const void* global) {
  return *static_cast<const T*>(global);
}

inline int32_t load_uniform(const int32_t* table, int index) { return table[uniform(index)]; }

}  // namespace moat::gpu::gfx950

#pragma once

#include <cstring>

#include "base/types.h"

// The narrow number formats, as plain bits that every compiler and device agrees on.
namespace moat {

template <typename To, typename From>
MOAT_HOST_DEVICE inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

struct Bf16 {
  uint16_t bits;
};

// FP8 with 4 exponent bits, no infinities, and 448 as its largest value.
struct E4m3 {
  uint8_t bits;
};

MOAT_HOST_DEVICE inline float to_float(float value) { return value; }

MOAT_HOST_DEVICE inline float to_float(Bf16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

// Rounds to nearest even, and keeps NaN.
MOAT_HOST_DEVICE inline Bf16 to_bf16(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fff};
  return {static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
}

MOAT_HOST_DEVICE inline float to_float(E4m3 value) {
  const uint32_t magnitude = value.bits & 0x7fU;
  if (magnitude == 0x7f) return bit_cast<float>(0x7fc00000U);
  const float positive =
      magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F : bit_cast<float>((magnitude << 20) + (120U << 23));
  return (value.bits & 0x80U) != 0 ? -positive : positive;
}

// Rounds to nearest even, saturates at 448, and keeps NaN.
MOAT_HOST_DEVICE inline E4m3 to_e4m3(float value) {
  const uint32_t sign = (bit_cast<uint32_t>(value) >> 24) & 0x80U;
  const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return {0x7f};
  const auto positive = bit_cast<float>(magnitude);
  uint32_t code = 0x7e;
  if (positive < 0x1p-6F) {
    code = bit_cast<uint32_t>(positive + 0x1p14F) & 0xfU;  // the sum's last place is the subnormal step, 2^-9
  } else if (positive < 448.0F) {
    code = (magnitude - (120U << 23) + 0x7ffffU + ((magnitude >> 20) & 1U)) >> 20;
  }
  return {static_cast<uint8_t>(sign | code)};
}

// MXFP4: blocks of 4-bit codes, the even column in the low nibble, that share a power-of-two scale.
inline constexpr int kMxfp4Block = 32;

// A sign bit over an index into 0, 0.5, 1, 1.5, 2, 3, 4, 6.
MOAT_HOST_DEVICE inline float mxfp4_value(uint32_t code) {
  const float positive = 0.5F * static_cast<float>((0xc8643210U >> (4 * (code & 7U))) & 0xfU);
  return (code & 8U) != 0 ? -positive : positive;
}

// 2^(byte - 127).
MOAT_HOST_DEVICE inline float mxfp4_scale(uint8_t byte) {
  return bit_cast<float>(byte == 0 ? 0x00400000U : uint32_t{byte} << 23);
}

}  // namespace moat

#include "backend/cpu/mxfp4.h"

#include <limits>

namespace moat::cpu {
namespace {

void pack_quad(const uint8_t* __restrict codes, const uint8_t* __restrict scales, int32_t cols,
               uint16_t* __restrict packed_codes, uint8_t* __restrict packed_scales) {
  const int32_t row_bytes = cols / 2;
  for (int32_t i = 0; i < row_bytes; ++i) {
    uint16_t even = 0;
    uint16_t odd = 0;
    for (int row = 0; row < kQuadRows; ++row) {
      const uint8_t pair = codes[row * row_bytes + i];
      even |= (pair & 0xf) << (4 * row);
      odd |= (pair >> 4) << (4 * row);
    }
    packed_codes[2 * i] = even;
    packed_codes[2 * i + 1] = odd;
  }
  const int32_t blocks = cols / kMxfp4Block;
  for (int32_t block = 0; block < blocks; ++block) {
    for (int row = 0; row < kQuadRows; ++row) packed_scales[block * kQuadRows + row] = scales[row * blocks + block];
  }
}

}  // namespace

const std::array<Mxfp4Table, 256>& mxfp4_tables() {
  static const auto tables = [] {
    std::array<Mxfp4Table, 256> made{};
    for (size_t scale = 0; scale < made.size(); ++scale) {
      // Code 0 keeps its value of 0 under any scale, which the byte shuffles
      // rely on.
      for (uint32_t code = 1; code < 16; ++code) {
        const float exact = mxfp4_value(code) * mxfp4_scale(static_cast<uint8_t>(scale));
        const Bf16 value = to_bf16(std::abs(exact) < std::numeric_limits<float>::min() ? 0 : exact);
        made[scale].values[code] = made[scale].values[code + 16] = value;
        made[scale].low_bytes[code] = value.bits & 0xff;
        made[scale].high_bytes[code] = value.bits >> 8;
      }
    }
    return made;
  }();
  return tables;
}

void pack_mxfp4_expert(const ExpertShape& shape, const std::byte* source, std::byte* target) {
  const int64_t values = shape.matrix_values();
  for (int64_t first = 0; first < 3 * values;) {
    const int32_t cols = first < 2 * values ? shape.width : shape.inner;
    const int64_t codes = first / 2;
    const int64_t scales = 3 * shape.matrix_bytes() + first / kMxfp4Block;
    pack_quad(reinterpret_cast<const uint8_t*>(source + codes), reinterpret_cast<const uint8_t*>(source + scales), cols,
              reinterpret_cast<uint16_t*>(target + codes), reinterpret_cast<uint8_t*>(target + scales));
    first += kQuadRows * cols;
  }
}

}  // namespace moat::cpu

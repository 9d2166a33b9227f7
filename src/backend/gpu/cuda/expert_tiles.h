#pragma once

#include "backend/gpu/cuda/broadcast.h"
#include "backend/gpu/cuda/ptx.h"
#include "ops/experts.h"

// How packed experts lie in memory. Weights are the wide operand of the matrix instructions and tokens the narrow one.
//
// A matrix is cut into strips of 32 rows, and a strip into tiles of 32 columns, which follow one another, so a warp
// that owns a strip reads one run of bytes. A tile holds each lane's operand registers as it will use them. An expert
// is its gate and up strips, then its down strips.
//
// A lane ends with the sums of four rows of a strip, for each of its tokens. Rows are dealt so that these need no
// exchange: with g = lane / 4, they are
//   gate and up strip s:  gate row 16 s + 2 g, the same row of up, then the next row of each
//   down strip s:         rows 32 s + 4 g to 32 s + 4 g + 3
namespace moat::gpu {

inline constexpr int kStripRows = 32;
inline constexpr int kTileColumns = 32;

// A lane's part of a tile, as [half of the columns][pair of its rows][register of mma_bf16's operand].
struct TileOperands {
  uint32_t registers[2][2][4];
};

struct Bf16Tile {
  static constexpr float kSumFactor = 1;

  uint4 registers[2][2][kWarpSize];

  __device__ __forceinline__ TileOperands operands() const {
    TileOperands out;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 bits = registers[i / 2][i % 2][lane_index()];
      uint32_t (&operand)[4] = out.registers[i / 2][i % 2];
      operand[0] = bits.x;
      operand[1] = bits.y;
      operand[2] = bits.z;
      operand[3] = bits.w;
    }
    return out;
  }
};

__device__ __forceinline__ uint32_t rotate_right(uint32_t bits, int count) {
  return bits >> count | bits << (32 - count);
}

// A code's sign in a bf16's sign, and its other three bits across the border of exponent and fraction, make its value
// times 2^-126, subnormal codes included. One product then applies the scale. Both steps are exact.
struct Mxfp4Tile {
  // A bf16 cannot hold the scale times 2^126, so this power of two is left out of the weights and put into the sums.
  // Scales from 2^-62 to 2^64 are exact. Smaller ones fade to zero, and larger ones give sums that are not finite.
  static constexpr int kDeferredExponent = 63;
  static constexpr float kSumFactor = static_cast<float>(uint64_t{1} << kDeferredExponent);

  static constexpr uint32_t kCodeBits = 0x81c081c0U;
  static constexpr uint32_t kExponentBits = 0x7f807f80U;
  // Three registers' codes are rotations of kCodeBits. The fourth's take the bits left over, and one product moves
  // them into place: 3 and 4 to 6 and 7, 0 to 8, and 1 to 15.
  static constexpr uint32_t kSpareBits = 0x001b001bU;
  static constexpr uint32_t kSpareMover = (1U << 3) + (1U << 8) + (1U << 14);

  uint4 codes[kWarpSize];          // a word for each operand
  uint32_t scales[kWarpSize / 4];  // the exponents for four rows

  // `pairs` has each register's two codes, as the checkpoint stores them.
  __device__ static uint32_t pack_codes(const uint32_t (&pairs)[4]) {
    const auto spread = [](uint32_t pair) { return (pair & 0xfU) | (pair & 0xf0U) << 12; };
    const auto place = [&](uint32_t pair) {
      return (spread(pair) << 6 & 0x01c001c0U) | (spread(pair) << 12 & 0x80008000U);
    };
    const uint32_t spare = (spread(pairs[3]) << 3 | spread(pairs[3]) >> 2) & kSpareBits;
    return place(pairs[0]) | rotate_right(place(pairs[1]), 32 - 3) | rotate_right(place(pairs[2]), 32 - 6) | spare;
  }

  __device__ static uint32_t pack_scales(const uint32_t (&bytes)[4]) {
    const auto place = [](uint32_t byte) { return min(byte + 126 - kDeferredExponent, 255U) << 7; };
    return place(bytes[0]) | place(bytes[1]) << 16 | rotate_right(place(bytes[2]) | place(bytes[3]) << 16, 32 - 8);
  }

  __device__ __forceinline__ TileOperands operands() const {
    return widen(codes[lane_index()], scales[lane_index() / 4]);
  }

  __device__ __forceinline__ static TileOperands widen(uint4 bits, uint32_t exponents) {
    const uint32_t words[2][2] = {{bits.x, bits.y}, {bits.z, bits.w}};
    TileOperands out;
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const uint32_t both = (pair == 0 ? exponents : rotate_right(exponents, 8)) & kExponentBits;
      const uint32_t first = broadcast_bf16<0>(both);
      const uint32_t second = broadcast_bf16<1>(both);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t word = words[pair][half];
        uint32_t (&operand)[4] = out.registers[half][pair];
        operand[0] = mul_bf16x2(word & kCodeBits, first);
        operand[1] = mul_bf16x2(rotate_right(word, 3) & kCodeBits, second);
        operand[2] = mul_bf16x2(rotate_right(word, 6) & kCodeBits, first);
        operand[3] = mul_bf16x2((word & kSpareBits) * kSpareMover & kCodeBits, second);
      }
    }
    return out;
  }
};

// One of an expert's two packed matrices.
struct StripLayout {
  int32_t first_tile = 0;
  int32_t strips = 0;
  int32_t strip_tiles = 0;

  template <typename Tile>
  __device__ const Tile* strip(const std::byte* expert, int index) const {
    return reinterpret_cast<const Tile*>(expert) + first_tile + index * strip_tiles;
  }
  MOAT_HOST_DEVICE int tiles() const { return strips * strip_tiles; }
};

MOAT_HOST_DEVICE inline StripLayout gate_up_layout(const ExpertShape& shape) {
  return {0, 2 * shape.inner / kStripRows, shape.width / kTileColumns};
}
MOAT_HOST_DEVICE inline StripLayout down_layout(const ExpertShape& shape) {
  return {gate_up_layout(shape).tiles(), shape.width / kStripRows, shape.inner / kTileColumns};
}

// A warp's copying of consecutive tiles to shared memory. The source is kept for each lane, which saves more
// instructions than the copies take.
template <typename Tile>
class TileReader {
 public:
  TileReader() = default;
  __device__ explicit TileReader(const Tile* first) : next_(reinterpret_cast<const uint4*>(first) + lane_index()) {}

  // Starts copying the next `count` tiles, which is at most kMost.
  template <int kMost>
  __device__ __forceinline__ void read(Tile* target, int count) {
    uint4* own = reinterpret_cast<uint4*>(target) + lane_index();
    const int vectors_left = count * kTileVectors - lane_index();
#pragma unroll
    for (int i = 0; i < kMost * kTileVectors; i += kWarpSize) {
      if (i < vectors_left) cp_async(own + i, next_ + i);
    }
    skip(count);
  }
  __device__ __forceinline__ void skip(int count) { next_ += count * kTileVectors; }

 private:
  static constexpr int kTileVectors = sizeof(Tile) / sizeof(uint4);

  const uint4* next_ = nullptr;
};

// These take the sums of a lane's four rows for one token, and that token's row of the output.
__device__ __forceinline__ void store_activated(Bf16* row, int strip, const Activation& activation, float4 sums) {
  *reinterpret_cast<uint32_t*>(row + strip * (kStripRows / 2) + lane_index() / 4 * 2) =
      pack_bf16(fast_activation(activation, sums.x, sums.y), fast_activation(activation, sums.z, sums.w));
}
__device__ __forceinline__ void store_down(Bf16* row, int strip, float4 sums) {
  // As a uint2, the compiler may split the store, and then each half writes part of a sector.
  *reinterpret_cast<uint64_t*>(row + strip * kStripRows + lane_index() / 4 * 4) =
      pack_bf16(sums.x, sums.y) | uint64_t{pack_bf16(sums.z, sums.w)} << 32;
}

// From the two accumulators of a strip, for the lane's first or second token.
template <typename Tile>
__device__ __forceinline__ float4 token_sums(const float* first_pair, const float* second_pair, int token) {
  return {first_pair[token] * Tile::kSumFactor, first_pair[2 + token] * Tile::kSumFactor,
          second_pair[token] * Tile::kSumFactor, second_pair[2 + token] * Tile::kSumFactor};
}

}  // namespace moat::gpu

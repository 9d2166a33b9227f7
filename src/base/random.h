#pragma once

#include <cmath>

#include "base/types.h"

// Counter-based randomness: a value depends on its key alone, so every device, rank and batch draws the same one.
namespace moat {

// The SplitMix64 finaliser.
MOAT_HOST_DEVICE constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

// Value `index` of the stream `key`. It can itself key a stream.
MOAT_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  return scramble(key + (index + 1) * 0x9e3779b97f4a7c15ULL);
}

// In (0, 1), with full precision near 0.
MOAT_HOST_DEVICE inline float random_uniform(uint64_t key, uint64_t index) {
  const float value = (static_cast<float>(static_cast<uint32_t>(random_bits(key, index) >> 32)) + 0.5F) * 0x1p-32F;
  return value < 1.0F ? value : 0x1.fffffep-1F;
}

// The stream for the token that follows `position` in a request.
MOAT_HOST_DEVICE constexpr uint64_t noise_key(uint64_t seed, int32_t position) {
  return random_bits(scramble(seed), static_cast<uint64_t>(position));
}

// The large values, which pick rare tokens, come from the precise end of the uniform. At most kMaxGumbelNoise.
MOAT_HOST_DEVICE inline float gumbel_noise(uint64_t key, TokenId token) {
  return -logf(-log1pf(-random_uniform(key, static_cast<uint64_t>(token))));
}

inline constexpr float kMinGumbelNoise = -2.82F;
inline constexpr float kMaxGumbelNoise = 22.88F;

}  // namespace moat

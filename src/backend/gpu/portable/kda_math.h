#pragma once

#include "backend/gpu/portable/kernel.h"
#include "ops/kda.h"

// The parts of ops/kda.h that the recurrent and the chunked kernels share. A thread works on four adjacent channels.
namespace moat::gpu::kda {

inline constexpr int kQuery = 0;
inline constexpr int kKey = 1;
inline constexpr int kValue = 2;
inline constexpr int kParts = 3;
inline constexpr int kWindow = kKdaTaps - 1;

// The lanes that cover one head of one token. A warp holds one team or two.
inline constexpr int kTeamLanes = kKdaDim / 4;

inline constexpr float kQueryScale = 0.08838834764831845F;  // 1 / sqrt(kKdaDim)

struct alignas(16) Float4 {
  float values[4];

  __device__ __forceinline__ float& operator[](int index) { return values[index]; }
  __device__ __forceinline__ float operator[](int index) const { return values[index]; }
};

__device__ __forceinline__ Float4 load4(const float* address) {
  const float4 v = *reinterpret_cast<const float4*>(address);
  return {{v.x, v.y, v.z, v.w}};
}
__device__ __forceinline__ void store4(float* address, const Float4& v) {
  *reinterpret_cast<float4*>(address) = {v[0], v[1], v[2], v[3]};
}
__device__ __forceinline__ uint2 load4(const Bf16* address) { return *reinterpret_cast<const uint2*>(address); }
__device__ __forceinline__ void store4(Bf16* address, uint2 bits) { *reinterpret_cast<uint2*>(address) = bits; }

__device__ __forceinline__ Float4 widen(uint2 bits) {
  return {{low_bf16(bits.x), high_bf16(bits.x), low_bf16(bits.y), high_bf16(bits.y)}};
}
__device__ __forceinline__ uint2 narrow(const Float4& v) { return {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3])}; }

__device__ __forceinline__ float dot(const Float4& a, const Float4& b) {
  return fmaf(a[3], b[3], fmaf(a[2], b[2], fmaf(a[1], b[1], a[0] * b[0])));
}
__device__ __forceinline__ Float4 scaled(const Float4& v, float factor) {
  return {{v[0] * factor, v[1] * factor, v[2] * factor, v[3] * factor}};
}

// Sums four values over the eight lanes that are kStride apart. The nth of those lanes gets the sum of value n / 2.
template <int kStride>
__device__ __forceinline__ float scatter_sums(const Float4& v) {
  const bool upper = (lane_index() & 4 * kStride) != 0;
  const bool odd = (lane_index() & 2 * kStride) != 0;
  const float first = (upper ? v[2] : v[0]) + shuffle_xor(upper ? v[0] : v[2], 4 * kStride);
  const float second = (upper ? v[3] : v[1]) + shuffle_xor(upper ? v[1] : v[3], 4 * kStride);
  const float sum = (odd ? second : first) + shuffle_xor(odd ? first : second, 2 * kStride);
  return sum + shuffle_xor(sum, kStride);
}

__device__ __forceinline__ KdaState& head_state(const KdaArgs& args, int32_t state, int head) {
  return args.states[int64_t{state} * args.heads + head];
}

// In a row of qkv, and in the convolution's weights.
__device__ __forceinline__ int qkv_column(const KdaArgs& args, int part, int head, int channel) {
  return (part * args.heads + head) * kKdaDim + channel;
}

// The convolution and SiLU of one token, from kKdaTaps rows of inputs and each channel's taps.
__device__ __forceinline__ Float4 convolve(const Float4* inputs, const Float4 (&taps)[4]) {
  Float4 out;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const float sum = dot({{inputs[0][c], inputs[1][c], inputs[2][c], inputs[3][c]}}, taps[c]);
    out[c] = sum * fast_sigmoid(sum);
  }
  return out;
}

__device__ __forceinline__ float inverse_length(float sum_of_squares) { return rsqrtf(sum_of_squares + 1e-6F); }

// g / ln 2, where `rate` is exp(a_log).
__device__ __forceinline__ float bounded_log2_decay(float f, float rate, float bound) {
  return bound * kLog2E * fast_sigmoid(rate * f);
}
__device__ __forceinline__ float unbounded_log2_decay(float f, float rate) {
  return -rate * kLog2E * (fmaxf(f, 0.0F) + log1pf(fast_exp(-fabsf(f))));
}

// From S^T q to the output. The whole warp calls it, a team for each token.
__device__ __forceinline__ uint2 gated_norm(Float4 read, const Float4& weight, uint2 gate, float epsilon) {
  const float scale = rsqrtf(warp_sum<kTeamLanes>(dot(read, read)) / kKdaDim + epsilon);
  const Float4 gates = widen(gate);
#pragma unroll
  for (int c = 0; c < 4; ++c) read[c] *= scale * weight[c] * fast_sigmoid(gates[c]);
  return narrow(read);
}

}  // namespace moat::gpu::kda

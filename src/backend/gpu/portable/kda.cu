#include "backend/gpu/portable/kda_recurrent.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace kda {
namespace {

// Eight adjacent lanes share four channels, and each takes 16 of the inputs.
class FmaProjection {
 public:
  __device__ __forceinline__ void load(const Bf16* weights) {
#pragma unroll
    for (int i = 0; i < 8; ++i) weights_[i] = load_streaming(weights + (channel() + i / 2) * kKdaDim + column(i % 2));
  }

  template <typename Take>
  __device__ __forceinline__ void apply(const TileToken* tokens, int count, Take take) const {
    for (int input = 0; input < count; ++input) {
      Float4 sums = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Float8 values = load_float8(&tokens[input].decay_input[column(half)]);
#pragma unroll
        for (int c = 0; c < 4; ++c) sums[c] = gpu::dot(unpack_bf16(weights_[2 * c + half]), values, sums[c]);
      }
      const float sum = scatter_sums<1>(sums);
      if (member() % 2 == 0) take(input, channel() + member() / 2, sum);
    }
  }

 private:
  __device__ __forceinline__ static int member() { return static_cast<int>(threadIdx.x % 8); }
  __device__ __forceinline__ static int channel() { return static_cast<int>(threadIdx.x / 8 * 4); }
  __device__ __forceinline__ static int column(int half) { return (8 * half + member()) * kVectorValues; }

  uint4 weights_[8];
};

}  // namespace
}  // namespace kda

void PortableOps::kda_step(const KdaArgs& args) {
  note_kernel("kda_step", "portable recurrent");
  kda::launch_recurrent<kda::FmaProjection>(gpu(), args, /*is_prefill=*/false);
}

void PortableOps::kda_prefill(const KdaArgs& args) {
  note_kernel("kda_prefill", "portable recurrent");
  kda::launch_recurrent<kda::FmaProjection>(gpu(), args, /*is_prefill=*/true);
}

}  // namespace moat::gpu

#include "backend/gpu/portable/kda_recurrent.h"
#include "backend/gpu/portable/kda_step.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace kda {
namespace {

// For 256 threads. Eight adjacent lanes share four channels, and each takes 16 of the inputs.
class FmaProjection {
 public:
  __device__ __forceinline__ void load(const KdaWeights& weights, int head) {
    const int first = head * kKdaDim + channel();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      weights_[i] = load_streaming(weights.decay_weight + (first + i / 2) * kKdaDim + column(i % 2));
    bias_ = weights.decay_bias[first + member() / 2];
  }

  template <typename Finish, typename Take>
  __device__ __forceinline__ void apply(Matrix<const Bf16> inputs, Finish finish, Take take) const {
#pragma unroll 1
    for (int row = 0; row < inputs.rows; ++row) {
      Float4 sums = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Float8 values = load_float8(&inputs.at(row, column(half)));
#pragma unroll
        for (int c = 0; c < 4; ++c)
          sums[c] = gpu::dot(unpack_bf16(forget_value(weights_[2 * c + half])), values, sums[c]);
      }
      const float result = finish(scatter_sums<1>(sums) + bias_);
      if (member() % 2 == 0) take(row, channel() + member() / 2, result);
    }
  }

 private:
  __device__ __forceinline__ static int member() { return static_cast<int>(threadIdx.x % 8); }
  __device__ __forceinline__ static int channel() { return static_cast<int>(threadIdx.x / 8 * 4); }
  __device__ __forceinline__ static int column(int half) { return (8 * half + member()) * kVectorValues; }

  uint4 weights_[8];
  float bias_;
};

}  // namespace
}  // namespace kda

void PortableOps::kda_step(const KdaArgs& args) {
  note_kernel("kda_step", "portable recurrent");
  using namespace kda;
  const int32_t rows = most_step_rows(args);
  if (rows == 1) return launch_step<FmaProjection, 1, 4>(gpu(), args);
  if (rows <= kUsualStepRows) return launch_step<FmaProjection, kUsualStepRows, 4>(gpu(), args);
  launch_step<FmaProjection, 1 + kMaxProposals, 4>(gpu(), args);
}

void PortableOps::kda_prefill(const KdaArgs& args) {
  note_kernel("kda_prefill", "portable recurrent");
  kda::launch_recurrent<kda::FmaProjection>(gpu(), args);
}

}  // namespace moat::gpu

#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/kda_chunk.h"
#include "backend/gpu/portable/kda_recurrent.h"

namespace moat::gpu {
namespace kda {
namespace {

// A warp takes 16 channels, and eight tokens at a time.
class MmaProjection {
 public:
  __device__ __forceinline__ void load(const Bf16* weights) {
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      weights_[i / 2][i % 2] = load_streaming(weights + channel(i % 2) * kKdaDim + band_column(i / 2));
    }
  }

  template <typename Take>
  __device__ __forceinline__ void apply(const TileToken* tokens, int count, Take take) const {
#pragma unroll 1
    for (int first = 0; first < count; first += 8) {
      const Bf16* values = tokens[min(first + quad(), count - 1)].decay_input;
      float sums[4] = {};
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        mma_band(sums, weights_[band][0], weights_[band][1], load16(&values[band_column(band)]));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int input = first + 2 * quad_lane() + i % 2;
        if (input < count) take(input, channel(i / 2), sums[i]);
      }
    }
  }

 private:
  __device__ __forceinline__ static int channel(int half) { return 16 * warp_index() + 8 * half + quad(); }

  uint4 weights_[kBands][2];
};

}  // namespace
}  // namespace kda

void CudaOps::kda_step(const KdaArgs& args) {
  note_kernel("kda_step", "mma recurrent");
  kda::launch_recurrent<kda::MmaProjection>(gpu(), args, /*is_prefill=*/false);
}

void CudaOps::kda_prefill(const KdaArgs& args) {
  if (!kda::suits_chunks(args.weights.decay_bound)) {
    note_kernel("kda_prefill", "mma recurrent", /*is_fallback=*/true);
    kda::launch_recurrent<kda::MmaProjection>(gpu(), args, /*is_prefill=*/true);
    return;
  }
  note_kernel("kda_prefill", "mma chunked");
  auto* chunks = reinterpret_cast<kda::Chunk*>(scratch(kda::chunk_slots(args) * sizeof(kda::Chunk) * args.heads));
  kda::prepare_chunks(gpu(), args, chunks);
  kda::scan_chunks(gpu(), args, chunks);
}

}  // namespace moat::gpu

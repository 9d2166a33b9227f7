#include <algorithm>

#include "backend/gpu/cuda/kda_chunk.h"

// The scan over a sequence's chunks. Value columns never meet, so a warp takes a slice of 16 through the whole sequence
// alone, with that part of S^T in its fp32 accumulators. An accumulator has the layout of a left operand, so each
// product feeds the next without leaving the registers. Other warps of the block copy chunks in, several ahead.
// The gated norm needs a head's slices together, and is a kernel of its own.
namespace moat::gpu::kda {
namespace {

constexpr int kLoaderWarps = 2;
constexpr int kLoaderThreads = kLoaderWarps * kWarpSize;

template <int kScanWarps>
struct Stage {
  ChunkKeys keys;
  uint4 values[kScanWarps][kWarpSize];
};

// A product's two halves. Entry [half][2 v + i] is value 2 quad + v of token 4 quad_lane + 2 half + i.
using ByToken = float[2][4];

// sums += left right^T, where `right` is T or M.
__device__ __forceinline__ void mix_tokens(ByToken& sums, uint4 left, uint4 right) {
  mma_f16(sums[0], left, right.x, right.y);
  mma_f16(sums[1], left, right.z, right.w);
}

__device__ __forceinline__ uint4 left_operand(const ByToken& sums) {
  return {pack_f16(sums[0][0], sums[0][1]), pack_f16(sums[0][2], sums[0][3]), pack_f16(sums[1][0], sums[1][1]),
          pack_f16(sums[1][2], sums[1][3])};
}

// sums += S^T rows^T, over one band.
__device__ __forceinline__ void read_state(ByToken& sums, const uint4 (&state)[2], const uint4 (&rows)[2][kWarpSize]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint4 right = rows[half][lane_index()];
    mma_f16(sums[half], state[0], right.x, right.y);
    mma_f16(sums[half], state[1], right.z, right.w);
  }
}

// A lane holds two adjacent values of the eight keys at band_column(band), for each band.
class StateSlice {
 public:
  __device__ __forceinline__ StateSlice(const KdaState* initial, int first_value) {
#pragma unroll
    for (int i = 0; i < 8 * kBands; ++i) {
      float2 pair = {0, 0};
      if (initial != nullptr) pair = *reinterpret_cast<const float2*>(&initial->matrix[key_of(i)][first_value]);
      at(i / 8, i % 8, 0) = pair.x;
      at(i / 8, i % 8, 1) = pair.y;
    }
  }

  __device__ __forceinline__ void store(KdaState& state, int first_value) {
#pragma unroll
    for (int i = 0; i < 8 * kBands; ++i) {
      *reinterpret_cast<float2*>(&state.matrix[key_of(i)][first_value]) = {at(i / 8, i % 8, 0), at(i / 8, i % 8, 1)};
    }
  }

  // Takes in a chunk, and gives O^T.
  __device__ __forceinline__ void advance(const ChunkKeys& chunk, uint4 values, ByToken& reads) {
    const int lane = lane_index();
    uint4 rounded[kBands][2];
    // Everything waits for S^T K^T - V^T, so it is summed in two chains.
    ByToken excess[2] = {};
    const uint32_t pairs[4] = {values.x, values.y, values.z, values.w};
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const float2 pair = unpack_f16(pairs[t]);
      excess[1][t / 2][t % 2] = -pair.x;
      excess[1][t / 2][2 + t % 2] = -pair.y;
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      rounded[band][0] = round_keys(band, 0);
      rounded[band][1] = round_keys(band, 4);
      read_state(excess[band % 2], rounded[band], chunk.keys[band]);
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      read_state(reads, rounded[band], chunk.queries[band]);
      const Float4 decay[2] = {load4(&chunk.decay[band_column(band)]), load4(&chunk.decay[band_column(band) + 4])};
#pragma unroll
      for (int i = 0; i < 16; ++i) at(band, i / 2, i % 2) *= decay[i / 8][i / 2 % 4];
    }

    ByToken errors;
#pragma unroll
    for (int i = 0; i < 8; ++i) errors[i / 4][i % 4] = -excess[0][i / 4][i % 4] - excess[1][i / 4][i % 4];
    ByToken updates = {};
    mix_tokens(updates, left_operand(errors), chunk.solver[lane]);
    const uint4 left = left_operand(updates);
    mix_tokens(reads, left, chunk.attention[lane]);
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      const uint4 keys = chunk.final_keys[i / 2][i % 2][lane];
      mma_f16(tiles_[2 * i], left, keys.x, keys.y);
      mma_f16(tiles_[2 * i + 1], left, keys.z, keys.w);
    }
  }

 private:
  __device__ __forceinline__ static int key_of(int i) { return band_column(i / 8) + i % 8; }
  __device__ __forceinline__ float& at(int band, int key, int v) { return tiles_[4 * band + key % 4][2 * v + key / 4]; }

  // Four keys, as a left operand.
  __device__ __forceinline__ uint4 round_keys(int band, int key) {
    return {pack_f16(at(band, key, 0), at(band, key + 1, 0)), pack_f16(at(band, key, 1), at(band, key + 1, 1)),
            pack_f16(at(band, key + 2, 0), at(band, key + 3, 0)), pack_f16(at(band, key + 2, 1), at(band, key + 3, 1))};
  }

  float tiles_[4 * kBands][4];
};

// The tokens of this chunk of the prompt that its snapshot covers, or 0 if it takes none.
__device__ __forceinline__ int snapshot_tokens(const Sequence& sequence) {
  const int tokens = sequence.snapshot_at - sequence.context;
  return sequence.snapshot_state != kNone && tokens > 0 && tokens <= sequence.rows ? tokens : 0;
}

// One warp's task. A lane reads all of its channels' old window before it writes any.
__device__ __forceinline__ void store_windows(const KdaArgs& args, const Sequence& sequence, int head) {
  const int channel = 4 * lane_index();
  const int snapshot = snapshot_tokens(sequence);
  uint2 last[kWindow * kParts];
  uint2 inner[kWindow * kParts];
#pragma unroll
  for (int i = 0; i < kWindow * kParts; ++i) {
    last[i] = conv_input(args, sequence, sequence.rows - kWindow + i / kParts, i % kParts, head, channel);
    inner[i] = conv_input(args, sequence, snapshot - kWindow + i / kParts, i % kParts, head, channel);
  }
#pragma unroll
  for (int i = 0; i < kWindow * kParts; ++i) {
    store4(&head_state(args, sequence.state, head).window[i / kParts][i % kParts][channel], last[i]);
    if (snapshot == 0) continue;
    store4(&head_state(args, sequence.snapshot_state, head).window[i / kParts][i % kParts][channel], inner[i]);
  }
}

template <typename T>
__device__ __forceinline__ void start_copy(T& to, const void* from, int thread) {
  constexpr int kPieces = sizeof(T) / sizeof(uint4);
#pragma unroll
  for (int first = 0; first < kPieces; first += kLoaderThreads) {
    const int piece = first + thread;
    if (first + kLoaderThreads > kPieces && piece >= kPieces) break;
    cp_async(reinterpret_cast<uint4*>(&to) + piece, static_cast<const uint4*>(from) + piece);
  }
}

// The nth call says that chunk n has arrived, and that the stage of chunk n - 1 is free. Loaders and scanners come to
// it from different loops, which is allowed for whole warps.
__device__ __forceinline__ void hand_over_chunk() { __syncthreads(); }

template <int kScanWarps, int kStages>
__global__ void __launch_bounds__((kScanWarps + kLoaderWarps) * kWarpSize, 1)
    scan_kernel(const KdaArgs args, const Chunk* chunks) {
  begin_kernel();
  const int first_slice = static_cast<int>(blockIdx.x) * kScanWarps;
  const int head = static_cast<int>(blockIdx.y);
  const Sequence sequence = args.sequences.entries[blockIdx.z];
  if (sequence.slot == kNone) return;
  chunks += int64_t{head} * chunk_slots(args) + first_chunk_slot(args, static_cast<int>(blockIdx.z));
  const int count = ceil_div(sequence.rows, kChunkTokens);
  auto* stages = dynamic_shared<Stage<kScanWarps>>();

  if (warp_index() >= kScanWarps) {
    const int thread = static_cast<int>(threadIdx.x) - kScanWarps * kWarpSize;
    for (int chunk = 0; chunk < count + kStages - 1; ++chunk) {
      if (chunk >= kStages - 1) {
        cp_async_wait<kStages - 2>();
        hand_over_chunk();
      }
      if (chunk < count) {
        start_copy(stages[chunk % kStages].keys, &chunks[chunk].keys, thread);
        start_copy(stages[chunk % kStages].values, chunks[chunk].values[first_slice], thread);
      }
      cp_async_commit();
    }
    if (first_slice == 0 && thread < kWarpSize) store_windows(args, sequence, head);
    return;
  }

  const int first_value = (first_slice + warp_index()) * kSliceValues + 2 * quad();
  const int snapshot_chunk = ceil_div(snapshot_tokens(sequence), kChunkTokens) - 1;
  StateSlice state(sequence.initial_state == kNone ? nullptr : &head_state(args, sequence.initial_state, head),
                   first_value);
  Bf16* out = &args.out.at(sequence.first_row + 4 * quad_lane(), head * kKdaDim + first_value);
  int rows_left = sequence.rows - 4 * quad_lane();
  int stage = 0;
  for (int chunk = 0; chunk < count; ++chunk) {
    hand_over_chunk();
    ByToken reads = {};
    state.advance(stages[stage].keys, stages[stage].values[warp_index()][lane_index()], reads);
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const uint32_t pair = pack_bf16(reads[t / 2][t % 2], reads[t / 2][2 + t % 2]);
      if (t < rows_left) *reinterpret_cast<uint32_t*>(out + t * args.out.stride) = pair;
    }
    if (chunk == snapshot_chunk) state.store(head_state(args, sequence.snapshot_state, head), first_value);
    out += kChunkTokens * args.out.stride;
    rows_left -= kChunkTokens;
    stage = stage == kStages - 1 ? 0 : stage + 1;
  }
  state.store(head_state(args, sequence.state, head), first_value);
}

constexpr int kNormWarps = 4;

__global__ void __launch_bounds__(kNormWarps* kWarpSize) norm_kernel(const KdaArgs args, const Chunk* chunks) {
  constexpr int kRounds = kChunkTokens / kNormWarps;
  const Float4 weight = load4(args.weights.out_norm + 4 * lane_index());
  begin_kernel();
  const int head = static_cast<int>(blockIdx.y);
  const Chunk& chunk = chunks[int64_t{head} * chunk_slots(args) + blockIdx.x];
  const int rows = chunk.rows - warp_index() * kRounds;
  const int first_row = chunk.first_row + warp_index() * kRounds;
  const int column = head * kKdaDim + 4 * lane_index();
  uint2 reads[kRounds] = {};
  uint2 gates[kRounds] = {};
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    if (i >= rows) continue;
    reads[i] = load4(&args.out.at(first_row + i, column));
    gates[i] = load4(&args.gate.at(first_row + i, column));
  }
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const uint2 out = gated_norm(widen(reads[i]), weight, gates[i], args.weights.epsilon);
    if (i < rows) store4(&args.out.at(first_row + i, column), out);
  }
}

template <int kScanWarps, int kStages>
void launch_scan(const Gpu& gpu, const KdaArgs& args, const Chunk* chunks) {
  constexpr int32_t kBytes = kStages * sizeof(Stage<kScanWarps>);
  static_assert(kBytes <= 99 * kKiB);
  // Asking for most of an SM's shared memory keeps a second block from sharing its tensor cores.
  const int32_t bytes = std::max(kBytes, gpu.max_shared_bytes / 2 + 1024);
  launch(gpu, scan_kernel<kScanWarps, kStages>,
         {.grid = {kSlices / kScanWarps, args.heads, args.sequences.count},
          .block = {(kScanWarps + kLoaderWarps) * kWarpSize},
          .shared_bytes = bytes},
         args, chunks);
}

}  // namespace

void scan_chunks(const Gpu& gpu, const KdaArgs& args, const Chunk* chunks) {
  // Narrow blocks finish a long sequence soonest, and wide ones read each chunk only once.
  const int64_t long_scans = int64_t{args.heads} * args.rows / std::max(args.sequences.max_rows, 1);
  if (long_scans * (kSlices / 2) <= gpu.sm_count) {
    launch_scan<2, 6>(gpu, args, chunks);
  } else if (long_scans * (kSlices / 4) <= gpu.sm_count) {
    launch_scan<4, 6>(gpu, args, chunks);
  } else {
    launch_scan<kSlices, 5>(gpu, args, chunks);
  }
  launch(gpu, norm_kernel, {.grid = {chunk_slots(args), args.heads}, .block = {kNormWarps * kWarpSize}}, args, chunks);
}

}  // namespace moat::gpu::kda

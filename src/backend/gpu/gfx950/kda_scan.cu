// The scan over a sequence's chunks. Value columns never meet, so a wave takes 16 of them through the whole sequence,
// with that part of the state in its sums, and each wave has a SIMD to itself. The gated norm needs a head's columns
// together, and is a kernel of its own.
#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/gfx950/kda_chunk.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

using kda::kChunkTokens;

constexpr int kWaves = 4;
constexpr int kKeyCopies = sizeof(ChunkKeys) / sizeof(Operand[kWarpSize]);

struct ScanStage {
  ChunkKeys keys;
  Quad values[kWaves][kWarpSize];
};

__device__ __forceinline__ HalfOperand half_of(Operand operand, int half) {
  return HalfOperand{operand[2 * half], operand[2 * half + 1]};
}

// A lane has one value column. Entry i of tile t is key 16 t + 4 lane_group() + i.
class StateSlice {
 public:
  __device__ __forceinline__ StateSlice(const KdaState* initial, int column) : column_(column) {
    if (initial == nullptr) return;
#pragma unroll
    for (int i = 0; i < 4 * kKdaTiles; ++i) tiles_[i / 4][i % 4] = load<float>(&initial->matrix[key_of(i)][column]);
#pragma unroll
    for (Quad& tile : tiles_) wait_for_load(tile);
  }

  __device__ __forceinline__ void store(KdaState& state) const {
#pragma unroll
    for (int i = 0; i < 4 * kKdaTiles; ++i) state.matrix[key_of(i)][column_] = tiles_[i / 4][i % 4];
  }

  // Takes in a chunk, and gives four adjacent outputs of token group_lane().
  __device__ __forceinline__ Quad advance(const ChunkKeys& chunk, Quad values) {
    const int lane = lane_index();
    Quad recalled = {};
    Quad reads = {};
#pragma unroll
    for (int band = 0; band < kKdaBands; ++band) {
      const Operand rounded = join(narrow_f16(tiles_[2 * band]), narrow_f16(tiles_[2 * band + 1]));
      recalled = mfma_f16(chunk.keys[band][lane], rounded, recalled);
      reads = mfma_f16(rounded, chunk.queries[band][lane], reads);
    }
    const Operand mixers = chunk.mixers[lane];
    const HalfOperand updates = narrow_f16(mfma_f16(half_of(mixers, 0), narrow_f16(values - recalled), Quad{}));
#pragma unroll
    for (int t = 0; t < kKdaTiles; ++t) {
      tiles_[t] = mfma_f16(half_of(chunk.final_keys[t / 2][lane], t % 2), updates,
                           tiles_[t] * chunk.decay[4 * t + lane_group()]);
    }
    return mfma_f16(updates, half_of(mixers, 1), reads);
  }

 private:
  __device__ __forceinline__ static int key_of(int i) { return i / 4 * kTile + 4 * lane_group() + i % 4; }

  int column_;
  Quad tiles_[kKdaTiles] = {};
};

__global__ __launch_bounds__(kWaves* kWarpSize, 1) void kda_scan_kernel(const KdaArgs args, const Chunk* chunks) {
  __shared__ ScanStage stages[8];
  begin_kernel();
  const int tile = static_cast<int>(blockIdx.x) * kWaves + wave();
  const int head = static_cast<int>(blockIdx.y);
  const Sequence sequence = args.sequences.entries[blockIdx.z];
  if (sequence.slot == kNone) return;
  chunks += int64_t{head} * kda::chunk_slots(args) + kda::first_chunk_slot(args, static_cast<int>(blockIdx.z));
  const int snapshot_chunk = ceil_div(kda::snapshot_tokens(sequence), kChunkTokens) - 1;
  StateSlice state(sequence.initial_state == kNone ? nullptr : &kda::head_state(args, sequence.initial_state, head),
                   tile * kTile + group_lane());

  const auto fetch = [&](int chunk, ScanStage& stage) {
#pragma unroll
    for (int first = 0; first < kKeyCopies; first += kWaves) {
      const int piece = (first + wave()) * kWarpSize;
      if (first + wave() >= kKeyCopies) break;
      copy_to_lds(reinterpret_cast<Operand*>(&stage.keys) + piece,
                  reinterpret_cast<const Operand*>(&chunks[chunk].keys) + piece + lane_index());
    }
    copy_to_lds(reinterpret_cast<Operand*>(stage.values[wave()]), &chunks[chunk].values[tile][lane_index()]);
  };
  pipeline<kKeyCopies / kWaves + 1>(
      stages, ceil_div(sequence.rows, kChunkTokens), fetch, [&](int chunk, const ScanStage& stage) {
        const Quad reads = state.advance(stage.keys, stage.values[wave()][lane_index()]);
        if (const int token = chunk * kChunkTokens + group_lane(); token < sequence.rows) {
          store(&args.out.at(sequence.first_row + token, head * kKdaDim + tile * kTile + 4 * lane_group()),
                narrow_bf16(reads));
        }
        if (chunk == snapshot_chunk) state.store(kda::head_state(args, sequence.snapshot_state, head));
      });
  state.store(kda::head_state(args, sequence.state, head));
  if (tile == 0 && lane_index() < kda::kTeamLanes) kda::store_windows(args, sequence, head);
}

// A block has one head of one chunk, and a team one token.
__global__ __launch_bounds__(kChunkTokens* kda::kTeamLanes) void kda_norm_kernel(const KdaArgs args,
                                                                                 const Chunk* chunks) {
  begin_kernel();
  const ChunkKeys& chunk = chunks[int64_t{blockIdx.y} * kda::chunk_slots(args) + blockIdx.x].keys;
  if (chunk.rows == 0) return;
  const int token = static_cast<int>(threadIdx.x / kda::kTeamLanes);
  const int channel = static_cast<int>(threadIdx.x % kda::kTeamLanes * 4);
  const int row = chunk.first_row + min(token, chunk.rows - 1);
  const int column = static_cast<int>(blockIdx.y) * kKdaDim + channel;
  const uint2 out =
      kda::gated_norm(kda::widen(kda::load4(&args.out.at(row, column))), kda::load4(args.weights.out_norm + channel),
                      kda::load4(&args.gate.at(row, column)), args.weights.epsilon);
  if (token < chunk.rows) kda::store4(&args.out.at(row, column), out);
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::kda_prefill(const KdaArgs& args) {
  if (!kda::suits_chunks(args.weights.decay_bound)) {
    note_kernel("kda_prefill", "portable recurrent", /*is_fallback=*/true);
    return PortableOps::kda_prefill(args);
  }
  note_kernel("kda_prefill", "mfma chunked");
  using gfx950::Chunk;
  const int32_t slots = kda::chunk_slots(args);
  auto* chunks = reinterpret_cast<Chunk*>(scratch(int64_t{slots} * args.heads * sizeof(Chunk)));
  gfx950::prepare_chunks(gpu(), args, chunks);
  launch(gpu(), gfx950::kda_scan_kernel,
         {.grid = {gfx950::kKdaTiles / gfx950::kWaves, args.heads, args.sequences.count},
          .block = {gfx950::kWaves * kWarpSize}},
         args, chunks);
  launch(gpu(), gfx950::kda_norm_kernel, {.grid = {slots, args.heads}, .block = {kda::kChunkTokens * kda::kTeamLanes}},
         args, chunks);
}

}  // namespace moat::gpu

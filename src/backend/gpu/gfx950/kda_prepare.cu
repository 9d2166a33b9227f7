// A block prepares one head of one chunk. A wave takes a band, and a lane one token of it, which is how the decay
// projection's sums fall and how keys and queries are wanted as operands.
#include "backend/gpu/gfx950/kda_chunk.h"

namespace moat::gpu::gfx950 {
namespace {

using kda::kChunkTokens;
static_assert(kChunkTokens == kTile);

struct Shared {
  Quad products[2][kKdaBands][kWarpSize];  // each band's share of (Q e^G) (K e^-G)^T, and of the same with K
  float squares[2][kKdaBands][kChunkTokens];
  Quad lower[kChunkTokens][4];
  float beta[kChunkTokens];
};

// What a lane works on. Past the sequence's end, its last token stands in, since other rows may hold NaN.
struct Place {
  const KdaArgs& args;
  Sequence sequence;
  int head;
  int token;  // in the sequence
  bool exists;

  __device__ __forceinline__ int row() const { return sequence.first_row + token; }
  __device__ __forceinline__ static int channel(int tile) { return (2 * wave() + tile) * kTile + 4 * lane_group(); }
};

__device__ __forceinline__ int find_sequence(const KdaArgs& args, int slot) {
  for (int first = 0; first < args.sequences.count; first += kWarpSize) {
    const int index = min(first + lane_index(), args.sequences.count - 1);
    const int chunk = slot - kda::first_chunk_slot(args, index);
    const int lane = first_lane(ballot(chunk >= 0 && chunk * kChunkTokens < args.sequences.entries[index].rows));
    if (lane >= 0) return first + lane;
  }
  return kNone;
}

__device__ __forceinline__ Quad convolved(const Place& place, int part, int tile) {
  const int channel = Place::channel(tile);
  const float* weights = place.args.weights.conv + kda::qkv_column(place.args, part, place.head, channel) * kKdaTaps;
  kda::Float4 inputs[kKdaTaps];
  kda::Float4 taps[4];
#pragma unroll
  for (int i = 0; i < kKdaTaps; ++i) {
    inputs[i] = kda::widen(
        kda::conv_input(place.args, place.sequence, place.token - kda::kWindow + i, part, place.head, channel));
    taps[i] = kda::load4(weights + i * kKdaTaps);
  }
  const kda::Float4 out = kda::convolve(inputs, taps);
  return Quad{out[0], out[1], out[2], out[3]};
}

// G / ln 2.
__device__ __forceinline__ Quad summed_decay(const Place& place, int tile) {
  const KdaWeights& weights = place.args.weights;
  const int first_channel = place.head * kKdaDim + (2 * wave() + tile) * kTile;
  Quad g = load<Quad>(weights.decay_bias + first_channel + 4 * lane_group());
#pragma unroll
  for (int band = 0; band < kKdaBands; ++band) {
    const int column = band * kOperandColumns + lane_group() * kVectorValues;
    g = mfma_bf16(load<Operand>(weights.decay_weight + (first_channel + group_lane()) * kKdaDim + column),
                  load<Operand>(&place.args.decay_input.at(place.row(), column)), g);
  }
  const float rate = fast_exp(weights.a_log[place.head]);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float sum = place.exists ? kda::bounded_log2_decay(g[i], rate, weights.decay_bound) : 0.0F;
#pragma unroll
    for (int distance = 1; distance < kChunkTokens; distance *= 2) {
      const float earlier = shuffle_up(sum, distance);
      sum += group_lane() >= distance ? earlier : 0.0F;
    }
    g[i] = sum;
  }
  return g;
}

__device__ __forceinline__ void share_squares(const Quad (&tiles)[2], float (&squares)[kKdaBands][kChunkTokens]) {
  const Quad own = tiles[0] * tiles[0] + tiles[1] * tiles[1];
  const float sum = across_groups(own[0] + own[1] + own[2] + own[3], Add{});
  if (lane_group() == 0) squares[wave()][group_lane()] = sum;
}

__device__ __forceinline__ float inverse_length(const float (&squares)[kKdaBands][kChunkTokens]) {
  float sum = 0;
#pragma unroll
  for (int band = 0; band < kKdaBands; ++band) sum += squares[band][group_lane()];
  return kda::inverse_length(sum);
}

// From four channels of a token to four tokens of a channel, exactly, by a product with the identity.
__device__ __forceinline__ Quad transposed(Quad tile) {
  Quad out = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) out = mfma_f32(tile[i], 4 * lane_group() + i == group_lane() ? 1.0F : 0.0F, out);
  return out;
}

__device__ __forceinline__ void store_decayed(const Place& place, const Quad (&queries)[2], const Quad (&keys)[2],
                                              Shared& shared, ChunkKeys& out) {
  const float query_scale = kda::kQueryScale * inverse_length(shared.squares[kda::kQuery]);
  const float key_scale = inverse_length(shared.squares[kda::kKey]);
  HalfOperand rounded[3][2];
  Quad products[2] = {};
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    const Quad g = summed_decay(place, tile);
    Quad query = {}, key = {}, final_key = {}, decay = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float last = shuffle(g[i], lane_index() | (kChunkTokens - 1));
      const float unit_key = keys[tile][i] * key_scale;
      const float grown_key = unit_key * fast_exp2(-g[i]);
      query[i] = queries[tile][i] * query_scale * fast_exp2(g[i]);
      key[i] = unit_key * fast_exp2(g[i]);
      final_key[i] = unit_key * fast_exp2(last - g[i]);
      decay[i] = fast_exp2(last);
      products[kda::kQuery] = mfma_f32(grown_key, query[i], products[kda::kQuery]);
      products[kda::kKey] = mfma_f32(grown_key, key[i], products[kda::kKey]);
    }
    rounded[0][tile] = narrow_f16(query);
    rounded[1][tile] = narrow_f16(key);
    rounded[2][tile] = narrow_f16(transposed(final_key));
    if (group_lane() == 0) out.decay[Place::channel(tile) / 4] = decay;
  }
  out.queries[wave()][lane_index()] = join(rounded[0][0], rounded[0][1]);
  out.keys[wave()][lane_index()] = join(rounded[1][0], rounded[1][1]);
  out.final_keys[wave()][lane_index()] = join(rounded[2][0], rounded[2][1]);
  for (int i = 0; i < 2; ++i) shared.products[i][wave()][lane_index()] = products[i];
}

// This lane's four columns of its token's row. Above the diagonal, products are huge.
__device__ __forceinline__ Quad lower_triangle(const Quad (&products)[kKdaBands][kWarpSize]) {
  Quad sum = {};
#pragma unroll
  for (int band = 0; band < kKdaBands; ++band) sum += products[band][lane_index()];
#pragma unroll
  for (int i = 0; i < 4; ++i) sum[i] = 4 * lane_group() + i <= group_lane() ? sum[i] : 0.0F;
  return sum;
}

// Each lane finds its token's row of the inverse by substitution. Unlike a series of powers, that does not cancel.
__device__ __forceinline__ Quad solver(Shared& shared) {
  shared.lower[group_lane()][lane_group()] = lower_triangle(shared.products[kda::kKey]) * shared.beta[group_lane()];
  sync_warp();
  float x[kChunkTokens];
#pragma unroll
  for (int j = 0; j < kChunkTokens; ++j) x[j] = j == group_lane() ? 1.0F : 0.0F;
#pragma unroll
  for (int row = kChunkTokens - 1; row > 0; --row) {
#pragma unroll
    for (int j = 0; j < row; ++j) x[j] = fmaf(-x[row], shared.lower[row][j / 4][j % 4], x[j]);
  }
  Quad own = {};
#pragma unroll
  for (int j = 0; j < kChunkTokens; ++j) own[j % 4] = j / 4 == lane_group() ? x[j] * shared.beta[j] : own[j % 4];
  return own;
}

__global__ __launch_bounds__(kKdaBands* kWarpSize, 4) void kda_prepare_kernel(const KdaArgs args, Chunk* chunks) {
  __shared__ Shared shared;
  begin_kernel();
  const int slot = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y);
  Chunk& chunk = chunks[int64_t{head} * kda::chunk_slots(args) + slot];
  const int index = uniform(find_sequence(args, slot));
  if (index == kNone) {
    if (threadIdx.x == 0) chunk.keys.rows = 0;
    return;
  }
  const Sequence sequence = args.sequences.entries[index];
  const int first_token = (slot - kda::first_chunk_slot(args, index)) * kChunkTokens;
  const int tokens = min(kChunkTokens, sequence.rows - first_token);
  const Place place = {args, sequence, head, first_token + min(group_lane(), tokens - 1), group_lane() < tokens};

  const Quad queries[2] = {convolved(place, kda::kQuery, 0), convolved(place, kda::kQuery, 1)};
  const Quad keys[2] = {convolved(place, kda::kKey, 0), convolved(place, kda::kKey, 1)};
  share_squares(queries, shared.squares[kda::kQuery]);
  share_squares(keys, shared.squares[kda::kKey]);
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    chunk.values[2 * wave() + tile][lane_index()] = transposed(convolved(place, kda::kValue, tile));
  }
  if (threadIdx.x < kChunkTokens) {
    shared.beta[group_lane()] = place.exists ? fast_sigmoid(to_float(args.beta.at(place.row(), head))) : 0.0F;
  }
  if (threadIdx.x == 0) {
    chunk.keys.first_row = place.row();
    chunk.keys.rows = tokens;
  }
  __syncthreads();

  store_decayed(place, queries, keys, shared, chunk.keys);
  __syncthreads();

  // The task rotates, so that it does not always fall to the same SIMD.
  if (wave() != slot % kKdaBands) return;
  const HalfOperand attention = narrow_f16(lower_triangle(shared.products[kda::kQuery]));
  chunk.keys.mixers[lane_index()] = join(narrow_f16(solver(shared)), attention);
}

}  // namespace

void prepare_chunks(const Gpu& gpu, const KdaArgs& args, Chunk* chunks) {
  launch(gpu, kda_prepare_kernel, {.grid = {kda::chunk_slots(args), args.heads}, .block = {kKdaBands * kWarpSize}},
         args, chunks);
}

}  // namespace moat::gpu::gfx950

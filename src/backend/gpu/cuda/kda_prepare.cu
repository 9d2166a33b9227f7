#include "backend/gpu/cuda/kda_chunk.h"

// A block prepares one head of one chunk. Each warp takes a band of channels, and each thread four tokens of four
// channels. The decay projection's rows and columns are ordered so that its result lands in just those threads; the
// convolution and most of the running sum then stay inside a thread.
namespace moat::gpu::kda {
namespace {

constexpr int kThreads = kBands * kWarpSize;

using Patch = Float4[4];  // [token][channel]

// A tf32 operand, by [step of eight channels][swizzled(lane)].
constexpr int kSteps = kKdaDim / 8;
using WideRows = float4[kSteps][kWarpSize];
__device__ __forceinline__ int swizzled(int lane) { return lane ^ (lane / 8 * 2); }

using BandSums = float[kBands][kChunkTokens];

struct Shared {
  WideRows keys;
  WideRows queries;
  WideRows grown_keys;  // K e^-G
  BandSums query_squares;
  BandSums key_squares;
  BandSums key_dot_query;
  alignas(16) float lower[kChunkTokens][kChunkTokens];
  alignas(16) float beta[kChunkTokens];
  alignas(16) float diagonal[kChunkTokens];  // of M. It is all of a first token's output, and may nearly cancel
  int32_t sequence;
};

// What a block works on.
struct Place {
  const KdaArgs& args;
  Sequence sequence;
  int head;
  int first_token;  // in the sequence
  int tokens;

  // Past the end, the last token stands in, since other rows may hold NaN.
  __device__ __forceinline__ int clamped(int token) const { return first_token + min(token, tokens - 1); }
  __device__ __forceinline__ int row(int token) const { return sequence.first_row + clamped(token); }
};

__device__ __forceinline__ int own_channel() { return warp_index() * kBandColumns + 4 * quad(); }
__device__ __forceinline__ int own_token() { return 4 * quad_lane(); }

__device__ __forceinline__ int find_sequence(const KdaArgs& args, int slot, Shared& shared) {
  if (threadIdx.x == 0) shared.sequence = kNone;
  __syncthreads();
  for (int i = static_cast<int>(threadIdx.x); i < args.sequences.count; i += kThreads) {
    const Sequence& sequence = args.sequences.entries[i];
    const int chunk = slot - first_chunk_slot(args, i);
    if (chunk >= 0 && chunk * kChunkTokens < sequence.rows) shared.sequence = i;
  }
  __syncthreads();
  return shared.sequence;
}

using ConvInputs = uint2[kWindow + 4];

__device__ __forceinline__ void fetch_inputs(const Place& place, ConvInputs (&inputs)[kParts]) {
  const KdaArgs& args = place.args;
#pragma unroll
  for (int i = 0; i < kWindow + 4; ++i) {
    const int token = place.clamped(own_token() - kWindow + i);
    if (i >= kWindow || token >= 0) {
      const Bf16* row = &args.qkv.at(place.sequence.first_row + token, qkv_column(args, 0, place.head, own_channel()));
#pragma unroll
      for (int part = 0; part < kParts; ++part) inputs[part][i] = load4(row + qkv_column(args, part, 0, 0));
    } else {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        inputs[part][i] = conv_input(args, place.sequence, token, part, place.head, own_channel());
      }
    }
  }
}

__device__ __forceinline__ void convolve_patch(const Place& place, int part, const ConvInputs& inputs, Patch& out) {
  const float* weights = place.args.weights.conv + qkv_column(place.args, part, place.head, own_channel()) * kKdaTaps;
  Float4 taps[4];
  Float4 wide[kWindow + 4];
#pragma unroll
  for (int c = 0; c < 4; ++c) taps[c] = load4(weights + c * kKdaTaps);
#pragma unroll
  for (int i = 0; i < kWindow + 4; ++i) wide[i] = widen(inputs[i]);
#pragma unroll
  for (int t = 0; t < 4; ++t) out[t] = convolve(&wide[t], taps);
}

__device__ __forceinline__ void project_decay(const Place& place, Patch& f) {
  const KdaWeights& weights = place.args.weights;
  const int channel = place.head * kKdaDim + own_channel();
  const Float4 bias = load4(weights.decay_bias + channel);
  float sums[2][2][4];  // [pair of channels][half of the tokens]
#pragma unroll
  for (int i = 0; i < 16; ++i) sums[i / 8][i / 4 % 2][i % 4] = bias[i / 8 * 2 + i % 4 / 2];
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    uint4 rows[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) rows[c] = load16(weights.decay_weight + (channel + c) * kKdaDim + band_column(band));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 input = load16(&place.args.decay_input.at(place.row(token_of(half, quad())), band_column(band)));
      mma_band(sums[0][half], rows[0], rows[1], input);
      mma_band(sums[1][half], rows[2], rows[3], input);
    }
  }
#pragma unroll
  for (int t = 0; t < 4; ++t) {
#pragma unroll
    for (int c = 0; c < 4; ++c) f[t][c] = sums[c / 2][t / 2][c % 2 * 2 + t % 2];
  }
}

// Turns f into G / ln 2, and returns that of the last token.
__device__ __forceinline__ Float4 sum_decays(const Place& place, Patch& g) {
  const KdaWeights& weights = place.args.weights;
  const float rate = fast_exp(weights.a_log[place.head]);
  Float4 total;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    float own = 0;
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      own += bounded_log2_decay(g[t][c], rate, own_token() + t < place.tokens ? weights.decay_bound : 0.0F);
      g[t][c] = own;
    }
    const float neighbour = shuffle_xor(own, 1);
    const float other_pair = shuffle_xor(own + neighbour, 2);
    const float before = (quad_lane() % 2 == 1 ? neighbour : 0.0F) + (quad_lane() >= 2 ? other_pair : 0.0F);
#pragma unroll
    for (int t = 0; t < 4; ++t) g[t][c] += before;
    total[c] = own + neighbour + other_pair;
  }
  return total;
}

__device__ __forceinline__ void share_dots(const Patch& a, const Patch& b, BandSums& sums) {
  const float sum = scatter_sums<4>({{dot(a[0], b[0]), dot(a[1], b[1]), dot(a[2], b[2]), dot(a[3], b[3])}});
  if (quad() % 2 == 0) sums[warp_index()][own_token() + quad() / 2] = sum;
}

// Of this thread's tokens.
__device__ __forceinline__ Float4 totals(const BandSums& sums) {
  Float4 total = load4(&sums[0][own_token()]);
#pragma unroll
  for (int band = 1; band < kBands; ++band) {
    const Float4 part = load4(&sums[band][own_token()]);
#pragma unroll
    for (int t = 0; t < 4; ++t) total[t] += part[t];
  }
  return total;
}

__device__ __forceinline__ void normalize(Patch& queries, Patch& keys, Shared& shared) {
  const Float4 query_squares = totals(shared.query_squares);
  const Float4 key_squares = totals(shared.key_squares);
  Float4 scales;
#pragma unroll
  for (int t = 0; t < 4; ++t) {
    const float query_scale = kQueryScale * inverse_length(query_squares[t]);
    const float key_scale = inverse_length(key_squares[t]);
    queries[t] = scaled(queries[t], query_scale);
    keys[t] = scaled(keys[t], key_scale);
    scales[t] = query_scale * key_scale;
  }
  if (threadIdx.x >= 4) return;
  const Float4 key_dot_query = totals(shared.key_dot_query);
#pragma unroll
  for (int t = 0; t < 4; ++t) shared.diagonal[own_token() + t] = key_dot_query[t] * scales[t];
}

__device__ __forceinline__ uint2 narrow_f16(const Float4& v) { return {pack_f16(v[0], v[1]), pack_f16(v[2], v[3])}; }

// Tokens t and t + 2 of the patch, which are the two halves of one quad of the operand.
template <bool kIsLeft>
__device__ __forceinline__ void share_tokens(WideRows& rows, int t, const Float4 (&halves)[2]) {
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    const float4 left = {halves[0][c], halves[1][c], halves[0][c + 1], halves[1][c + 1]};
    rows[own_channel() / 16 * 2 + c / 2][swizzled(4 * (2 * quad_lane() + t) + quad() % 4)] =
        kIsLeft ? left : float4{left.x, left.z, left.y, left.w};
  }
}

__device__ __forceinline__ void store_token(TokenRows& rows, int t, const Float4& values) {
  uint4& piece = rows[warp_index()][t / 2][4 * (2 * quad_lane() + t % 2) + quad() / 2];
  reinterpret_cast<uint2*>(&piece)[quad() % 2] = narrow_f16(values);
}

__device__ __forceinline__ void store_values(const Patch& v, Chunk& chunk) {
  uint4* slice = chunk.values[own_channel() / kSliceValues];
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    slice[2 * (own_channel() % kSliceValues + c) + quad_lane()] = {
        pack_f16(v[0][c], v[0][c + 1]), pack_f16(v[1][c], v[1][c + 1]), pack_f16(v[2][c], v[2][c + 1]),
        pack_f16(v[3][c], v[3][c + 1])};
  }
}

__device__ __forceinline__ void store_decayed(const Patch& queries, Patch& keys, const Patch& g, const Float4& total,
                                              Shared& shared, ChunkKeys& out) {
  Float4 decay;
#pragma unroll
  for (int c = 0; c < 4; ++c) decay[c] = fast_exp2(total[c]);
  if (quad_lane() == 0) store4(&out.decay[own_channel()], decay);
#pragma unroll
  for (int first = 0; first < 2; ++first) {
    Float4 query[2], key[2], grown_key[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int t = first + 2 * half;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const float factor = fast_exp2(g[t][c]);
        query[half][c] = queries[t][c] * factor;
        key[half][c] = keys[t][c] * factor;
        grown_key[half][c] = keys[t][c] * fast_reciprocal(factor);
        keys[t][c] = grown_key[half][c] * decay[c];
      }
      store_token(out.queries, t, query[half]);
      store_token(out.keys, t, key[half]);
    }
    share_tokens<true>(shared.queries, first, query);
    share_tokens<true>(shared.keys, first, key);
    share_tokens<false>(shared.grown_keys, first, grown_key);
  }
#pragma unroll
  for (int c = 0; c < 4; c += 2) {
    out.final_keys[warp_index()][c / 2][lane_index()] = {
        pack_f16(keys[0][c], keys[1][c]), pack_f16(keys[2][c], keys[3][c]), pack_f16(keys[0][c + 1], keys[1][c + 1]),
        pack_f16(keys[2][c + 1], keys[3][c + 1])};
  }
}

// lower(rows grown_keys^T): the lane's four columns of each half's row. Above the diagonal, products are huge.
__device__ __forceinline__ void lower_products(const WideRows& rows, const Shared& shared, Float4 (&out)[2]) {
  float sums[2][2][4] = {};  // [chain][half of the columns]
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const float4 left = rows[step][swizzled(lane_index())];
    const float4 right = shared.grown_keys[step][swizzled(lane_index())];
    mma_tf32(sums[step % 2][0], left, right.x, right.y);
    mma_tf32(sums[step % 2][1], left, right.z, right.w);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const float sum = sums[0][t / 2][2 * half + t % 2] + sums[1][t / 2][2 * half + t % 2];
      out[half][t] = own_token() + t <= token_of(half, quad()) ? sum : 0.0F;
    }
  }
}

__device__ __forceinline__ void store_attention(const Shared& shared, ChunkKeys& out) {
  Float4 products[2];
  lower_products(shared.queries, shared, products);
  const Float4 diagonal = load4(&shared.diagonal[own_token()]);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (own_token() + i % 4 == token_of(i / 4, quad())) products[i / 4][i % 4] = diagonal[i % 4];
  }
  const uint2 low = narrow_f16(products[0]);
  const uint2 high = narrow_f16(products[1]);
  out.attention[lane_index()] = {low.x, low.y, high.x, high.y};
}

// Each lane finds a row of the inverse by substitution in fp32. Unlike a series of powers, that does not cancel.
__device__ __forceinline__ void store_solver(Shared& shared, ChunkKeys& out) {
  Float4 products[2];
  lower_products(shared.keys, shared, products);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = token_of(half, quad());
    store4(&shared.lower[row][own_token()], scaled(products[half], shared.beta[row]));
  }
  sync_warp();
  if (lane_index() >= kChunkTokens) return;
  const int half = lane_index() % 2;
  const int index = lane_index() / 2;
  Float4 x[4];
#pragma unroll
  for (int j = 0; j < kChunkTokens; ++j) x[j / 4][j % 4] = j == token_of(half, index) ? 1.0F : 0.0F;
#pragma unroll
  for (int row = kChunkTokens - 1; row > 0; --row) {
#pragma unroll
    for (int run = 0; 4 * run < row; ++run) {
      const Float4 entries = load4(&shared.lower[row][4 * run]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (4 * run + j < row) x[run][j] = fmaf(-x[row / 4][row % 4], entries[j], x[run][j]);
      }
    }
  }
#pragma unroll
  for (int run = 0; run < 4; ++run) {
    const Float4 beta = load4(&shared.beta[4 * run]);
#pragma unroll
    for (int j = 0; j < 4; ++j) x[run][j] *= beta[j];
    reinterpret_cast<uint2*>(&out.solver[4 * index + run])[half] = narrow_f16(x[run]);
  }
}

__global__ void __launch_bounds__(kThreads, 4) prepare_kernel(const KdaArgs args, Chunk* chunks) {
  __shared__ Shared shared;
  begin_kernel();
  const int slot = static_cast<int>(blockIdx.x);
  const int head = static_cast<int>(blockIdx.y);
  Chunk& chunk = chunks[int64_t{head} * chunk_slots(args) + slot];
  const int index = find_sequence(args, slot, shared);
  if (index == kNone) {
    if (threadIdx.x == 0) chunk.rows = 0;
    return;
  }
  const Sequence& sequence = args.sequences.entries[index];
  const int first_token = (slot - first_chunk_slot(args, index)) * kChunkTokens;
  const Place place = {args, sequence, head, first_token, min(kChunkTokens, sequence.rows - first_token)};

  ConvInputs inputs[kParts];
  fetch_inputs(place, inputs);
  const int token = static_cast<int>(threadIdx.x % kChunkTokens);
  const Bf16 beta = args.beta.at(place.row(token), head);
  Patch g, queries, keys, values;
  project_decay(place, g);
  convolve_patch(place, kValue, inputs[kValue], values);
  store_values(values, chunk);
  convolve_patch(place, kQuery, inputs[kQuery], queries);
  convolve_patch(place, kKey, inputs[kKey], keys);
  share_dots(queries, queries, shared.query_squares);
  share_dots(keys, keys, shared.key_squares);
  share_dots(keys, queries, shared.key_dot_query);
  const Float4 total = sum_decays(place, g);
  if (threadIdx.x < kChunkTokens) shared.beta[token] = token < place.tokens ? fast_sigmoid(to_float(beta)) : 0.0F;
  if (threadIdx.x == 0) {
    chunk.first_row = place.row(0);
    chunk.rows = place.tokens;
  }
  __syncthreads();

  normalize(queries, keys, shared);
  store_decayed(queries, keys, g, total, shared, chunk.keys);
  __syncthreads();

  // The tasks rotate, so that the longest does not always fall to the same scheduler.
  const int task = (warp_index() + slot) % kBands;
  if (task == 0) store_solver(shared, chunk.keys);
  if (task == 1) store_attention(shared, chunk.keys);
}

}  // namespace

void prepare_chunks(const Gpu& gpu, const KdaArgs& args, Chunk* chunks) {
  launch(gpu, prepare_kernel, {.grid = {chunk_slots(args), args.heads}, .block = {kThreads}, .wants_l1_cache = true},
         args, chunks);
}

}  // namespace moat::gpu::kda

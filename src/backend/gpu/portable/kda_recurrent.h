#pragma once

#include <algorithm>

#include "backend/gpu/portable/kda_math.h"

// KDA a token at a time, for decode, verify and any prefill. A block takes one head of one sequence and keeps its state
// in registers, so the state is read once and written once. Tokens, replayed ones first, pass in tiles through:
//   stage     global memory to shared, a team for each token
//   prepare   the decay projection, the convolution and the norms, for all of the tile at once
//   advance   the recurrence. A team owns 16 value columns, which never meet other columns, so there is no barrier
//   emit      the gated norm and the log, a team for each token
// A replayed token's decay comes from the log, and all else from the code that a fresh token runs: hence the same bits.
namespace moat::gpu::kda {

inline constexpr int kRecurrentThreads = 256;
inline constexpr int kTeams = kRecurrentThreads / kTeamLanes;
inline constexpr int kMaxTileTokens = 2 * kTeams;

struct alignas(16) LoggedToken {
  Bf16 qkv[kParts][kKdaDim];
  float decay[kKdaDim];
  Bf16 beta;
};
static_assert(sizeof(LoggedToken) <= sizeof(KdaLogEntry));

// Shared memory holds one of these, and then a TileToken for each token of a tile.
struct alignas(128) TileHeader {
  float taps[kParts][4][kTeamLanes][kKdaTaps];  // [part][channel % 4][channel / 4]
  float decay_bias[kKdaDim];
  float out_norm[kKdaDim];
  Bf16 window[kWindow][kParts][kKdaDim];  // just before the tile
};

// The alignment puts the same column of adjacent tokens in different banks.
struct alignas(64) TileToken {
  Bf16 inputs[kParts][kKdaDim];
  Bf16 decay_input[kKdaDim];
  Bf16 gate[kKdaDim];
  float qkv[kParts][kKdaDim];  // S^T q takes the place of the value
  float decay[kKdaDim];
  float key_dot_query;
  Bf16 beta;
};

__device__ __forceinline__ void prefetch_state(const KdaState* state) {
  constexpr int kLineBytes = 128;
#pragma unroll
  for (int first = 0; first < int{sizeof(KdaState)}; first += kRecurrentThreads * kLineBytes) {
    const int offset = first + static_cast<int>(threadIdx.x) * kLineBytes;
    if (offset < int{sizeof(KdaState)}) hint_l2_line(reinterpret_cast<const std::byte*>(state) + offset);
  }
}

// What a launch knows of its sequences. With one tile, the decay weights and the state never need registers at once.
// With one token, most of the code goes, and it is fetched from memory for every layer.
enum class Length { kOneToken, kOneTile, kAny };

// `Projection` holds a head's decay weights across the block's registers:
//   void load(const Bf16* weights);
//   void apply(const TileToken* tokens, int count, Take take) const;   calls take(index, channel, product)
template <typename Projection, Length kLength>
class Recurrence {
 public:
  // Reads weights only.
  __device__ __forceinline__ Recurrence(const KdaArgs& args, int tile_tokens) : args_(args), tile_tokens_(tile_tokens) {
    load_projection();
    rate_ = expf(args.weights.a_log[head()]);
    const int channel = static_cast<int>(threadIdx.x);
    if (channel >= kKdaDim) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const float* taps = args.weights.conv + qkv_column(args, part, head(), channel) * kKdaTaps;
      store4(header().taps[part][channel % 4][channel / 4], load4(taps));
    }
    header().decay_bias[channel] = args.weights.decay_bias[head() * kKdaDim + channel];
    header().out_norm[channel] = args.weights.out_norm[channel];
  }

  __device__ __forceinline__ void run(const Sequence& sequence, bool is_prefill) {
    replayed_ = is_prefill || kLength == Length::kOneToken ? 0 : sequence.replay_rows;
    tokens_ = kLength == Length::kOneToken ? 1 : replayed_ + sequence.rows;
    last_committed_ = is_prefill ? tokens_ - 1 : replayed_;
    row_of_token_0_ = sequence.first_row - replayed_;
    slot_ = sequence.slot;
    const int snapshot_token = sequence.snapshot_at - 1 - sequence.context + replayed_;
    const bool takes_snapshot = sequence.snapshot_state != kNone && snapshot_token <= last_committed_;

    const int32_t initial_state = is_prefill ? sequence.initial_state : sequence.state;
    const KdaState* initial = initial_state == kNone ? nullptr : &head_state(args_, initial_state, head());
    start(initial);
    if (kLength == Length::kAny) load_state(initial);
    for (int first = 0;;) {
      const int count = tile_count(first);
      __syncthreads();
      project_decays(first, count);
      if (kLength != Length::kAny) load_state(initial);
      convolve_tile(count);
      __syncthreads();
      for (int i = 0; i < count; ++i) {
        const int token = first + i;
        if (token < replayed_) {
          advance<false>(i);
        } else {
          advance<true>(i);
        }
        if (token == last_committed_) store_state(sequence.state, i);
        if (takes_snapshot && token == snapshot_token) store_state(sequence.snapshot_state, i);
      }
      __syncthreads();
      emit(first, count);
      first += count;
      if (kLength != Length::kAny || first == tokens_) return;
      store_window(header().window, count - 1);
      __syncthreads();
      stage(first);
      load_projection();  // its registers were needed in between
    }
  }

 private:
  static constexpr int kKeyLanes = 8;  // that share value columns, 4 lanes apart
  static constexpr int kKeyRuns = kKdaDim / kKeyLanes / 4;

  __device__ __forceinline__ static TileHeader& header() { return *dynamic_shared<TileHeader>(); }
  __device__ __forceinline__ static TileToken& tile(int i) { return reinterpret_cast<TileToken*>(&header() + 1)[i]; }
  __device__ __forceinline__ static int head() { return static_cast<int>(blockIdx.x); }
  __device__ __forceinline__ static int team() { return static_cast<int>(threadIdx.x / kTeamLanes); }
  __device__ __forceinline__ static int team_lane() { return static_cast<int>(threadIdx.x % kTeamLanes); }
  __device__ __forceinline__ static int channel() { return 4 * team_lane(); }
  // Shuffles need whole warps, so a warp's second team may work on a token that is not there.
  __device__ __forceinline__ static int whole_warps(int teams) { return round_up(teams, kWarpSize / kTeamLanes); }

  // This thread's part of the state is four values wide, and has runs of four keys.
  __device__ __forceinline__ static int key_lane() { return team_lane() / 4; }
  __device__ __forceinline__ static int first_key(int run) { return 4 * (run * kKeyLanes + key_lane()); }
  __device__ __forceinline__ static int first_value() { return 16 * team() + 4 * (team_lane() % 4); }

  // This thread's inputs to the convolution, for token i of the tile or of the window before it.
  __device__ __forceinline__ static Bf16* conv_inputs(int i, int part) {
    return &(i < 0 ? header().window[kWindow + i] : tile(i).inputs)[part][channel()];
  }

  // The window that ends in token i of the tile.
  __device__ __forceinline__ static void store_window(Bf16 (&window)[kWindow][kParts][kKdaDim], int i) {
    if (team() >= kWindow) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      store4(&window[team()][part][channel()], load4(conv_inputs(i + 1 - kWindow + team(), part)));
    }
  }

  __device__ __forceinline__ LoggedToken& logged(int index) const {
    return reinterpret_cast<LoggedToken&>(args_.log[(int64_t{slot_} * args_.heads + head()) * args_.log_rows + index]);
  }

  __device__ __forceinline__ void load_projection() {
    projection_.load(args_.weights.decay_weight + head() * kKdaDim * kKdaDim);
  }

  __device__ __forceinline__ int tile_count(int first) const {
    return kLength == Length::kAny ? min(tile_tokens_, tokens_ - first) : tokens_;
  }

  // The state heads for the L2 cache at once, but is loaded later, so that the inputs need not queue behind it.
  __device__ __forceinline__ void start(const KdaState* initial) {
    if (initial != nullptr) prefetch_state(initial);
    uint2 window[kParts] = {};
    if (initial != nullptr && team() < kWindow) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) window[part] = load4(&initial->window[team()][part][channel()]);
    }
    stage(0);
    if (team() < kWindow) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(conv_inputs(team() - kWindow, part), window[part]);
    }
  }

  __device__ __forceinline__ void load_state(const KdaState* initial) {
#pragma unroll
    for (int i = 0; i < 4 * kKeyRuns; ++i) {
      state_[i] = initial == nullptr ? Float4{} : load4(&initial->matrix[first_key(i / 4) + i % 4][first_value()]);
    }
  }

  __device__ __forceinline__ void store_state(int32_t index, int last_token) const {
    KdaState& state = head_state(args_, index, head());
#pragma unroll
    for (int i = 0; i < 4 * kKeyRuns; ++i) store4(&state.matrix[first_key(i / 4) + i % 4][first_value()], state_[i]);
    store_window(state.window, last_token);
  }

  struct Inputs {
    uint2 qkv[kParts];
    uint4 rest;  // a replayed token's decay, or a fresh one's decay input and gate
    Bf16 beta;
  };

  __device__ __forceinline__ Inputs fetch(int token) const {
    Inputs inputs = {};
    if (token < replayed_) {
      const LoggedToken& entry = logged(token);
#pragma unroll
      for (int part = 0; part < kParts; ++part) inputs.qkv[part] = load4(&entry.qkv[part][channel()]);
      inputs.rest = load16(&entry.decay[channel()]);
      inputs.beta = entry.beta;
    } else {
      const int row = row_of_token_0_ + token;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        inputs.qkv[part] = load4(&args_.qkv.at(row, qkv_column(args_, part, head(), channel())));
      }
      const uint2 decay_input = load4(&args_.decay_input.at(row, channel()));
      const uint2 gate = load4(&args_.gate.at(row, head() * kKdaDim + channel()));
      inputs.rest = {decay_input.x, decay_input.y, gate.x, gate.y};
      inputs.beta = args_.beta.at(row, head());
    }
    return inputs;
  }

  __device__ __forceinline__ void stage(int first) const {
    constexpr int kRounds = kLength == Length::kOneToken ? 1 : kMaxTileTokens / kTeams;
    const int count = tile_count(first);
    Inputs fetched[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kTeams + team();
      fetched[round] = i < count ? fetch(first + i) : Inputs{};
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kTeams + team();
      const Inputs& inputs = fetched[round];
      if (i >= count) break;
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(&tile(i).inputs[part][channel()], inputs.qkv[part]);
      if (first + i < replayed_) {
        store16(&tile(i).decay[channel()], inputs.rest);
      } else {
        store4(&tile(i).decay_input[channel()], {inputs.rest.x, inputs.rest.y});
        store4(&tile(i).gate[channel()], {inputs.rest.z, inputs.rest.w});
      }
      if (team_lane() == 0) tile(i).beta = inputs.beta;
    }
  }

  __device__ __forceinline__ void project_decays(int first, int count) const {
    const int fresh = max(replayed_ - first, 0);
    const float bound = args_.weights.decay_bound;
    projection_.apply(&tile(fresh), count - fresh, [&](int input, int channel, float product) {
      const float f = product + header().decay_bias[channel];
      tile(fresh + input).decay[channel] =
          fast_exp2(bound < 0 ? bounded_log2_decay(f, rate_, bound) : unbounded_log2_decay(f, rate_));
    });
  }

  __device__ __forceinline__ void convolve_tile(int count) const {
#pragma unroll 1
    for (int i = team(); i < whole_warps(count); i += kTeams) {
      const Float4 query = convolved(i, kQuery);
      const Float4 key = convolved(i, kKey);
      store4(&tile(i).qkv[kValue][channel()], convolved(i, kValue));
      const float query_scale = kQueryScale * inverse_length(warp_sum<kTeamLanes>(dot(query, query)));
      const float key_scale = inverse_length(warp_sum<kTeamLanes>(dot(key, key)));
      const float key_dot_query = warp_sum<kTeamLanes>(dot(key, query)) * key_scale * query_scale;
      store4(&tile(i).qkv[kQuery][channel()], scaled(query, query_scale));
      store4(&tile(i).qkv[kKey][channel()], scaled(key, key_scale));
      if (team_lane() == 0) tile(i).key_dot_query = key_dot_query;
    }
  }

  __device__ __forceinline__ static Float4 convolved(int i, int part) {
    Float4 inputs[kKdaTaps];
    Float4 taps[4];
#pragma unroll
    for (int tap = 0; tap < kKdaTaps; ++tap) inputs[tap] = widen(load4(conv_inputs(i - kWindow + tap, part)));
#pragma unroll
    for (int c = 0; c < 4; ++c) taps[c] = load4(header().taps[part][c][team_lane()]);
    return convolve(inputs, taps);
  }

  // sums += this thread's part of S^T vector, over one run of keys.
  __device__ __forceinline__ void add_products(Float4& sums, int run, const Float4& vector) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) sums[i % 4] = fmaf(state_[4 * run + i / 4][i % 4], vector[i / 4], sums[i % 4]);
  }

  // The query reads the state before the update, and gets the update's share afterwards. That gives each of the two
  // sums over lanes some arithmetic to hide behind.
  template <bool kReads>
  __device__ __forceinline__ void advance(int i) {
    Float4 keys[kKeyRuns];
    Float4 recalled = {};
#pragma unroll
    for (int run = 0; run < kKeyRuns; ++run) {
      const Float4 decay = load4(&tile(i).decay[first_key(run)]);
      keys[run] = load4(&tile(i).qkv[kKey][first_key(run)]);
#pragma unroll
      for (int k = 0; k < 4; ++k) state_[4 * run + k] = scaled(state_[4 * run + k], decay[k]);
      add_products(recalled, run, keys[run]);
    }
    float* values = &tile(i).qkv[kValue][first_value()];
    Float4 update = load4(values);
    const float beta = fast_sigmoid(to_float(tile(i).beta));
#pragma unroll
    for (int bit = 4; bit < kTeamLanes; bit *= 2) {
#pragma unroll
      for (int v = 0; v < 4; ++v) recalled[v] += shuffle_xor(recalled[v], bit);
    }
#pragma unroll
    for (int v = 0; v < 4; ++v) update[v] = beta * (update[v] - recalled[v]);

    if constexpr (kReads) {
      Float4 read = {};
#pragma unroll
      for (int run = 0; run < kKeyRuns; ++run) add_products(read, run, load4(&tile(i).qkv[kQuery][first_key(run)]));
      const float share = key_lane() == 0 ? tile(i).key_dot_query : 0.0F;
#pragma unroll
      for (int v = 0; v < 4; ++v) read[v] = fmaf(share, update[v], read[v]);
      const float sum = scatter_sums<4>(read);
      if (key_lane() % 2 == 0) values[key_lane() / 2] = sum;
    }
#pragma unroll
    for (int k = 0; k < 4 * kKeyRuns; ++k) {
#pragma unroll
      for (int v = 0; v < 4; ++v) state_[k][v] = fmaf(keys[k / 4][k % 4], update[v], state_[k][v]);
    }
  }

  __device__ __forceinline__ void emit(int first, int count) const {
#pragma unroll 1
    for (int i = team(); i < whole_warps(count); i += kTeams) {
      const int token = first + i;
      const uint2 out = gated_norm(load4(&tile(i).qkv[kValue][channel()]), load4(&header().out_norm[channel()]),
                                   load4(&tile(i).gate[channel()]), args_.weights.epsilon);
      if (token < replayed_ || i >= count) continue;
      store4(&args_.out.at(row_of_token_0_ + token, head() * kKdaDim + channel()), out);
      if (token <= last_committed_) continue;
      LoggedToken& entry = logged(token - last_committed_ - 1);
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        store4(&entry.qkv[part][channel()], load4(&tile(i).inputs[part][channel()]));
      store4(&entry.decay[channel()], load4(&tile(i).decay[channel()]));
      if (team_lane() == 0) entry.beta = tile(i).beta;
    }
  }

  const KdaArgs& args_;
  int tile_tokens_;
  float rate_ = 0;
  int replayed_ = 0;
  int tokens_ = 0;
  int last_committed_ = 0;
  int row_of_token_0_ = 0;
  int32_t slot_ = 0;
  Projection projection_;
  Float4 state_[4 * kKeyRuns];
};

template <typename Projection, Length kLength>
__global__ void __launch_bounds__(kRecurrentThreads, 2)
    recurrent_kernel(const KdaArgs args, int tile_tokens, bool is_prefill) {
  allow_next_kernel();
  Recurrence<Projection, kLength> recurrence(args, tile_tokens);
  const Sequence& entry = args.sequences.entries[blockIdx.y];
  // After the wait, the state would queue behind all the weights that the next product fetches. The entry may not have
  // been written yet, so it serves only as a hint.
  const int32_t likely_state = *static_cast<const volatile int32_t*>(&entry.state);
  if (!is_prefill && likely_state >= 0) prefetch_state(&head_state(args, likely_state, static_cast<int>(blockIdx.x)));
  wait_for_previous_kernel();
  const Sequence sequence = entry;
  if (sequence.slot != kNone) recurrence.run(sequence, kLength == Length::kAny && is_prefill);
}

// A tile is no larger than it need be, so that the kernels on either side can share the SM and fetch their weights.
// It has an even size, for warps of two teams.
template <typename Projection>
void launch_recurrent(const Gpu& gpu, const KdaArgs& args, bool is_prefill) {
  const int most_tokens = args.sequences.max_rows + (is_prefill ? 0 : args.log_rows);
  const int tokens = std::min(round_up(most_tokens, 2), kMaxTileTokens);
  const bool has_tiles = is_prefill || most_tokens > kMaxTileTokens;
  const auto kernel = has_tiles         ? recurrent_kernel<Projection, Length::kAny>
                      : most_tokens > 1 ? recurrent_kernel<Projection, Length::kOneTile>
                                        : recurrent_kernel<Projection, Length::kOneToken>;
  launch(gpu, kernel,
         {.grid = {args.heads, args.sequences.count},
          .block = {kRecurrentThreads},
          .shared_bytes = static_cast<int32_t>(sizeof(TileHeader) + tokens * sizeof(TileToken)),
          .wants_l1_cache = has_tiles || args.heads * args.sequences.count > gpu.sm_count},
         args, tokens, is_prefill);
}

}  // namespace moat::gpu::kda

#pragma once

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
inline constexpr int kTileTokens = 16;
static_assert(kTileTokens > kMaxProposals, "the log must be read before any of it is overwritten");

// Padded, so that two rows' halves fall in different banks.
using DecayInput = Bf16[kKdaDim + 32];

struct alignas(16) LoggedToken {
  Bf16 qkv[kParts][kKdaDim];
  float decay[kKdaDim];
  Bf16 beta;
};
static_assert(sizeof(LoggedToken) <= sizeof(KdaLogEntry));

struct alignas(16) Tile {
  float taps[kParts][4][kTeamLanes][kKdaTaps];  // [part][channel % 4][channel / 4]
  float decay_bias[kKdaDim];
  float out_norm[kKdaDim];
  Bf16 qkv_ring[kWindow + kTileTokens][kParts][kKdaDim];
  DecayInput decay_input[kTileTokens];
  Bf16 gate[kTileTokens][kKdaDim];
  float qkv[kParts][kTileTokens][kKdaDim];  // S^T q takes the place of the value
  float decay[kTileTokens][kKdaDim];
  float key_dot_query[kTileTokens];
  Bf16 beta[kTileTokens];
};

// `Projection` holds a head's decay weights across the block's registers:
//   void load(const Bf16* weights);
//   void apply(const DecayInput* inputs, int count, Take take) const;   calls take(input, channel, product)
template <typename Projection>
class Recurrence {
 public:
  // Reads weights only.
  __device__ __forceinline__ Recurrence(const KdaArgs& args, int head) : args_(args), head_(head) {
    load_projection();
    rate_ = expf(args.weights.a_log[head]);
    const int channel = static_cast<int>(threadIdx.x);
    if (channel >= kKdaDim) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const float* taps = args.weights.conv + qkv_column(args, part, head, channel) * kKdaTaps;
      store4(tile().taps[part][channel % 4][channel / 4], load4(taps));
    }
    tile().decay_bias[channel] = args.weights.decay_bias[head * kKdaDim + channel];
    tile().out_norm[channel] = args.weights.out_norm[channel];
  }

  __device__ __forceinline__ void run(const Sequence& sequence, bool is_prefill) {
    replayed_ = is_prefill ? 0 : sequence.replay_rows;
    tokens_ = replayed_ + sequence.rows;
    last_committed_ = is_prefill ? tokens_ - 1 : replayed_;
    row_of_token_0_ = sequence.first_row - replayed_;
    slot_ = sequence.slot;
    const int snapshot_token = sequence.snapshot_at - 1 - sequence.context + replayed_;
    const bool takes_snapshot = sequence.snapshot_state != kNone && snapshot_token <= last_committed_;

    start(is_prefill ? sequence.initial_state : sequence.state);
    for (int first = 0;;) {
      const int count = min(kTileTokens, tokens_ - first);
      __syncthreads();
      prepare(first, count);
      __syncthreads();
      for (int i = 0; i < count; ++i) {
        const int token = first + i;
        if (token < replayed_) {
          advance<false>(i);
        } else {
          advance<true>(i);
        }
        if (token == last_committed_) store_state(sequence.state, token);
        if (takes_snapshot && token == snapshot_token) store_state(sequence.snapshot_state, token);
      }
      __syncthreads();
      emit(first, count);
      first += kTileTokens;
      if (first >= tokens_) return;
      __syncthreads();
      stage(first);
      load_projection();  // its registers were needed in between
    }
  }

 private:
  static constexpr int kKeyLanes = 8;  // that share value columns, 4 lanes apart
  static constexpr int kKeyRuns = kKdaDim / kKeyLanes / 4;

  __device__ __forceinline__ static Tile& tile() { return *dynamic_shared<Tile>(); }
  __device__ __forceinline__ static int team() { return static_cast<int>(threadIdx.x / kTeamLanes); }
  __device__ __forceinline__ static int team_lane() { return static_cast<int>(threadIdx.x % kTeamLanes); }
  __device__ __forceinline__ static int channel() { return 4 * team_lane(); }
  // Shuffles need whole warps, so a warp's second team may work on a token that is not there.
  __device__ __forceinline__ static int whole_warps(int teams) { return round_up(teams, kWarpSize / kTeamLanes); }

  // This thread's part of the state is four values wide, and has runs of four keys.
  __device__ __forceinline__ static int key_lane() { return team_lane() / 4; }
  __device__ __forceinline__ static int first_key(int run) { return 4 * (run * kKeyLanes + key_lane()); }
  __device__ __forceinline__ static int first_value() { return 16 * team() + 4 * (team_lane() % 4); }

  // Tokens before 0 are the state's window.
  __device__ __forceinline__ static Bf16* ring(int token, int part) {
    return &tile().qkv_ring[static_cast<uint32_t>(token + kWindow) % (kWindow + kTileTokens)][part][channel()];
  }

  __device__ __forceinline__ LoggedToken& logged(int index) const {
    return reinterpret_cast<LoggedToken&>(args_.log[(int64_t{slot_} * args_.heads + head_) * args_.log_rows + index]);
  }

  __device__ __forceinline__ void load_projection() {
    projection_.load(args_.weights.decay_weight + head_ * kKdaDim * kKdaDim);
  }

  // The state heads for the L2 cache at once, but is loaded last, so that the inputs need not queue behind it.
  __device__ __forceinline__ void start(int32_t initial_state) {
    const KdaState* initial = initial_state == kNone ? nullptr : &head_state(args_, initial_state, head_);
    constexpr int kTeamRows = kKdaDim / kTeams;
    if (initial != nullptr && team_lane() == 0) {
      prefetch_l2(initial->matrix[team() * kTeamRows], kTeamRows * sizeof(initial->matrix[0]));
    }
    uint2 window[kParts] = {};
    if (initial != nullptr && team() < kWindow) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) window[part] = load4(&initial->window[team()][part][channel()]);
    }
    stage(0);
    if (team() < kWindow) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(ring(team() - kWindow, part), window[part]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kKeyRuns; ++i) {
      state_[i] = initial == nullptr ? Float4{} : load4(&initial->matrix[first_key(i / 4) + i % 4][first_value()]);
    }
  }

  __device__ __forceinline__ void store_state(int32_t index, int last_token) const {
    KdaState& state = head_state(args_, index, head_);
#pragma unroll
    for (int i = 0; i < 4 * kKeyRuns; ++i) store4(&state.matrix[first_key(i / 4) + i % 4][first_value()], state_[i]);
    if (team() >= kWindow) return;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      store4(&state.window[team()][part][channel()], load4(ring(last_token + 1 - kWindow + team(), part)));
    }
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
    } else if (token < tokens_) {
      const int row = row_of_token_0_ + token;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        inputs.qkv[part] = load4(&args_.qkv.at(row, qkv_column(args_, part, head_, channel())));
      }
      const uint2 decay_input = load4(&args_.decay_input.at(row, channel()));
      const uint2 gate = load4(&args_.gate.at(row, head_ * kKdaDim + channel()));
      inputs.rest = {decay_input.x, decay_input.y, gate.x, gate.y};
      inputs.beta = args_.beta.at(row, head_);
    }
    return inputs;
  }

  __device__ __forceinline__ void stage(int first) const {
    constexpr int kRounds = kTileTokens / kTeams;
    Inputs fetched[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) fetched[round] = fetch(first + round * kTeams + team());
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int i = round * kTeams + team();
      const Inputs& inputs = fetched[round];
      if (first + i >= tokens_) break;
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(ring(first + i, part), inputs.qkv[part]);
      if (first + i < replayed_) {
        store16(&tile().decay[i][channel()], inputs.rest);
      } else {
        store4(&tile().decay_input[i][channel()], {inputs.rest.x, inputs.rest.y});
        store4(&tile().gate[i][channel()], {inputs.rest.z, inputs.rest.w});
      }
      if (team_lane() == 0) tile().beta[i] = inputs.beta;
    }
  }

  __device__ __forceinline__ void prepare(int first, int count) const {
    const int fresh = max(replayed_ - first, 0);
    const float bound = args_.weights.decay_bound;
    projection_.apply(tile().decay_input + fresh, count - fresh, [&](int input, int channel, float product) {
      const float f = product + tile().decay_bias[channel];
      tile().decay[fresh + input][channel] =
          fast_exp2(bound < 0 ? bounded_log2_decay(f, rate_, bound) : unbounded_log2_decay(f, rate_));
    });
#pragma unroll 1
    for (int i = team(); i < whole_warps(count); i += kTeams) {
      const Float4 query = convolved(first + i, kQuery);
      const Float4 key = convolved(first + i, kKey);
      store4(&tile().qkv[kValue][i][channel()], convolved(first + i, kValue));
      const float query_scale = kQueryScale * inverse_length(warp_sum<kTeamLanes>(dot(query, query)));
      const float key_scale = inverse_length(warp_sum<kTeamLanes>(dot(key, key)));
      const float key_dot_query = warp_sum<kTeamLanes>(dot(key, query)) * key_scale * query_scale;
      store4(&tile().qkv[kQuery][i][channel()], scaled(query, query_scale));
      store4(&tile().qkv[kKey][i][channel()], scaled(key, key_scale));
      if (team_lane() == 0) tile().key_dot_query[i] = key_dot_query;
    }
  }

  __device__ __forceinline__ static Float4 convolved(int token, int part) {
    Float4 inputs[kKdaTaps];
    Float4 taps[4];
#pragma unroll
    for (int tap = 0; tap < kKdaTaps; ++tap) inputs[tap] = widen(load4(ring(token - kWindow + tap, part)));
#pragma unroll
    for (int c = 0; c < 4; ++c) taps[c] = load4(tile().taps[part][c][team_lane()]);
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
      const Float4 decay = load4(&tile().decay[i][first_key(run)]);
      keys[run] = load4(&tile().qkv[kKey][i][first_key(run)]);
#pragma unroll
      for (int k = 0; k < 4; ++k) state_[4 * run + k] = scaled(state_[4 * run + k], decay[k]);
      add_products(recalled, run, keys[run]);
    }
    float* values = &tile().qkv[kValue][i][first_value()];
    Float4 update = load4(values);
    const float beta = fast_sigmoid(to_float(tile().beta[i]));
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
      for (int run = 0; run < kKeyRuns; ++run) add_products(read, run, load4(&tile().qkv[kQuery][i][first_key(run)]));
      const float share = key_lane() == 0 ? tile().key_dot_query[i] : 0.0F;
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
      const uint2 out = gated_norm(load4(&tile().qkv[kValue][i][channel()]), load4(&tile().out_norm[channel()]),
                                   load4(&tile().gate[i][channel()]), args_.weights.epsilon);
      if (token < replayed_ || i >= count) continue;
      store4(&args_.out.at(row_of_token_0_ + token, head_ * kKdaDim + channel()), out);
      if (token <= last_committed_) continue;
      LoggedToken& entry = logged(token - last_committed_ - 1);
#pragma unroll
      for (int part = 0; part < kParts; ++part) store4(&entry.qkv[part][channel()], load4(ring(token, part)));
      store4(&entry.decay[channel()], load4(&tile().decay[i][channel()]));
      if (team_lane() == 0) entry.beta = tile().beta[i];
    }
  }

  const KdaArgs& args_;
  int head_;
  float rate_ = 0;
  int replayed_ = 0;
  int tokens_ = 0;
  int last_committed_ = 0;
  int row_of_token_0_ = 0;
  int32_t slot_ = 0;
  Projection projection_;
  Float4 state_[4 * kKeyRuns];
};

template <typename Projection>
__global__ void __launch_bounds__(kRecurrentThreads, 2) recurrent_kernel(const KdaArgs args, bool is_prefill) {
  allow_next_kernel();
  Recurrence<Projection> recurrence(args, static_cast<int>(blockIdx.x));
  wait_for_previous_kernel();
  const Sequence sequence = args.sequences.entries[blockIdx.y];
  if (sequence.slot != kNone) recurrence.run(sequence, is_prefill);
}

template <typename Projection>
void launch_recurrent(const Gpu& gpu, const KdaArgs& args, bool is_prefill) {
  launch(gpu, recurrent_kernel<Projection>,
         {.grid = {args.heads, args.sequences.count}, .block = {kRecurrentThreads}, .shared_bytes = sizeof(Tile)}, args,
         is_prefill);
}

}  // namespace moat::gpu::kda

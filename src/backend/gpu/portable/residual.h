#pragma once

#include "backend/gpu/portable/scattered_sums.h"

// One row of Ops::residual, for a team of warps that may span blocks. A thread holds kVectors 16-byte vectors of every
// source in registers, so each source is read once, with all loads in flight together. The team meets twice: to add up
// the sources' scores, and the squares of their mix. Source 0 is the sum, and source 1 + b is block b of the bank.
//
// A Team gives thread() and threads() within the team, and these, which return once every block can read the result:
//   total_scores(round, partials)     from each of the block's warps' scores to team_scores()[0 to score_parts())
//   share_squares(round, place, sum)  writes to the same place in each of its blocks
namespace moat::gpu {

inline constexpr int kMaxTeamWarps = 32;

template <int kSources>
struct ResidualPartials {
  using Scores = float[2 * kSources];  // of each source, the squares, and the product with the mix weights

  alignas(8) Scores scores[kMaxTeamWarps];  // by warp of the block
  float squares[kMaxTeamWarps];
};

// Rows are sent for this many bytes ahead, so that a team waits for the L2 cache and not for memory.
inline constexpr int64_t kResidualLookaheadBytes = 12 * kMiB;

inline int32_t residual_lookahead_rows(const ResidualArgs& args) {
  return static_cast<int32_t>(kResidualLookaheadBytes / ((args.blocks + 2) * args.sum.cols * sizeof(Bf16)));
}

template <int kSources, int kVectors, typename Team>
class ResidualRow {
 public:
  __device__ __forceinline__ ResidualRow(const ResidualArgs& args, int row, Team team,
                                         ResidualPartials<kSources>& partials)
      : args_(args), row_(row), team_(team), partials_(partials) {}

  // A prefetch changes no value, so it may precede the wait.
  __device__ __forceinline__ void prepare(int lookahead_rows) {
    if (row_ < lookahead_rows) prefetch(row_);
    if (row_ + lookahead_rows < args_.sum.rows) prefetch(row_ + lookahead_rows);
    load_weights();
  }

  // A dry run reads only weights, writes nothing, and serves only to bring the code into the instruction cache.
  __device__ __forceinline__ void run(bool is_dry = false) {
    is_dry_ = is_dry;
    if (!is_dry) wait_for_previous_kernel();
    uint4 delta[kVectors];
    load_sources(delta);
    // No load sinks past a barrier, and no use rises past a branch. Otherwise some loads would wait for others.
    __syncthreads();
    if (args_.blocks >= kSources) return;
    add_delta(delta);
    Float8 mixed[kVectors];
    mix(mixed);
    store(mixed, inverse_rms(mixed));
  }

 private:
  __device__ __forceinline__ int column(int vector) const {
    return (vector * team_.threads() + team_.thread()) * kVectorValues;
  }
  __device__ __forceinline__ bool holds(int vector) const { return column(vector) < args_.sum.cols; }
  // Loads are never skipped, which would make the compiler wait for some before it issues others. A thread past the
  // row's end reads its start instead, and leaves its sums out.
  __device__ __forceinline__ uint4 load(const Bf16* row, int vector) const {
    return load16(row + (holds(vector) ? column(vector) : 0));
  }
  __device__ __forceinline__ const Bf16* bank_row(int block, int row) const {
    return args_.bank + block * args_.block_stride + row * args_.sum.stride;
  }
  __device__ __forceinline__ int round(int of_run) const { return is_dry_ ? 2 + of_run : of_run; }
  __device__ __forceinline__ int warp() const { return team_.thread() / kWarpSize; }
  __device__ __forceinline__ int warps() const { return team_.threads() / kWarpSize; }
  __device__ __forceinline__ float inverse_rms(float squares) const {
    return rsqrtf(squares * fast_reciprocal(args_.sum.cols) + args_.epsilon);
  }

  __device__ __forceinline__ void prefetch(int row) const {
    const int source = team_.thread();
    if (source > args_.blocks + 1 || (source == 0 && args_.starts_sum)) return;
    const Bf16* values = source == 0              ? args_.sum.row(row)
                         : source <= args_.blocks ? bank_row(source - 1, row)
                                                  : args_.delta.row(row);
    prefetch_l2(values, args_.sum.cols * static_cast<int>(sizeof(Bf16)));
  }

  __device__ __forceinline__ void load_weights() {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      norm_[v] = load(args_.norm, v);
      if constexpr (kSources > 1) {
        mix_norm_[v] = load(args_.mix_norm, v);
        mix_proj_[v] = load(args_.mix_proj, v);
      }
    }
  }

  __device__ __forceinline__ void load_sources(uint4 (&delta)[kVectors]) {
    // A source that is absent gets a share of zero, so any finite row can stand for it.
    const Bf16* delta_row = is_dry_ ? args_.norm : args_.delta.row(row_);
    const Bf16* sum_row = is_dry_ || args_.starts_sum ? delta_row : args_.sum.row(row_);
    const int blocks = is_dry_ ? 0 : args_.blocks;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      delta[v] = load(delta_row, v);
      sources_[0][v] = load(sum_row, v);
      const Bf16* block_row = bank_row(0, row_);
#pragma unroll
      for (int block = 0; block < kSources - 1; ++block, block_row += args_.block_stride) {
        sources_[1 + block][v] = load(block < blocks ? block_row : delta_row, v);
      }
    }
  }

  __device__ __forceinline__ void add_delta(const uint4 (&delta)[kVectors]) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      Float8 sum = unpack_bf16(forget_value(sources_[0][v]));
      const Float8 change = unpack_bf16(forget_value(delta[v]));
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) sum[i] += change[i];
      sources_[0][v] = args_.starts_sum ? delta[v] : pack_bf16(sum);
    }
  }

  __device__ __forceinline__ void share_scores() {
    float sums[2 * kSources] = {};
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      Float8 weight = unpack_bf16(forget_value(mix_norm_[v]));
      const Float8 projection = unpack_bf16(mix_proj_[v]);
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) weight[i] *= projection[i];
#pragma unroll
      for (int s = 0; s < kSources; ++s) {
        const Float8 values = unpack_bf16(forget_value(sources_[s][v]));
        const float squares = dot(values, values, sums[2 * s]);
        const float product = dot(values, weight, sums[2 * s + 1]);
        if (holds(v)) sums[2 * s] = squares;
        if (holds(v)) sums[2 * s + 1] = product;
      }
    }
    sum_scattered<2 * kSources>(sums);
#pragma unroll
    for (int first = 0; first < 2 * kSources; first += kWarpSize) {
      const int i = first + lane_index();
      if (i < 2 * kSources) partials_.scores[warp_index()][i] = sums[first / kWarpSize];
    }
    team_.total_scores(round(0), partials_);
  }

  // Of source `lane`, in base 2.
  __device__ __forceinline__ float own_score() const {
    const int source = min(lane_index(), args_.blocks);
    float2 total = {};
#pragma unroll
    for (int part = 0; part < Team::kMaxScoreParts; ++part) {
      const auto* own = reinterpret_cast<const float2*>(team_.team_scores(partials_)[part]) + source;
      const float2 sums = part < team_.score_parts() ? *own : float2{};
      total = {total.x + sums.x, total.y + sums.y};
    }
    return source == lane_index() ? kLog2E * total.y * inverse_rms(total.x) : -INFINITY;
  }

  __device__ __forceinline__ void find_shares(float (&shares)[kSources]) {
    share_scores();
    const float score = own_score();
    float best = -INFINITY;
#pragma unroll
    for (int s = 0; s < kSources; ++s) best = fmaxf(best, shares[s] = shuffle(score, s));
    float total = 0;
#pragma unroll
    for (float& share : shares) total += share = fast_exp2(share - best);
#pragma unroll
    for (float& share : shares) share *= fast_reciprocal(total);
  }

  __device__ __forceinline__ void mix(Float8 (&mixed)[kVectors]) {
    float shares[kSources] = {1};
    if constexpr (kSources > 1) find_shares(shares);
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      mixed[v] = {};
#pragma unroll
      for (int s = 0; s < kSources; ++s) {
        const Float8 values = unpack_bf16(forget_value(sources_[s][v]));
#pragma unroll
        for (int i = 0; i < kVectorValues; ++i) mixed[v][i] = fmaf(shares[s], values[i], mixed[v][i]);
      }
    }
  }

  __device__ __forceinline__ float inverse_rms(const Float8 (&mixed)[kVectors]) {
    float squares = 0;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) squares += holds(v) ? dot(mixed[v], mixed[v]) : 0;
    team_.share_squares(round(1), &partials_.squares[warp()], warp_sum(squares));
    return inverse_rms(warp_sum(lane_index() < warps() ? partials_.squares[lane_index()] : 0));
  }

  __device__ __forceinline__ void store(const Float8 (&mixed)[kVectors], float scale) const {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      if (is_dry_ || !holds(v)) continue;
      Float8 out = unpack_bf16(norm_[v]);
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) out[i] *= mixed[v][i] * scale;
      store_float8(&args_.out.at(row_, column(v)), out);
      store16(&args_.sum.at(row_, column(v)), sources_[0][v]);
      if (args_.tap) store_float8(&args_.tap.at(row_, column(v)), mixed[v]);
    }
  }

  const ResidualArgs& args_;
  int row_;
  bool is_dry_ = false;
  Team team_;
  ResidualPartials<kSources>& partials_;
  uint4 norm_[kVectors];
  uint4 mix_norm_[kVectors];
  uint4 mix_proj_[kVectors];
  uint4 sources_[kSources][kVectors];
};

}  // namespace moat::gpu

#pragma once

#include <type_traits>

#include "backend/gpu/portable/kda_math.h"
#include "backend/gpu/portable/scattered_sums.h"

// A head's state, in registers. Value columns never meet, so a team owns some outright and needs no barrier. Eight of
// its lanes, 4 apart, share kValues columns, and each has 16 of the keys. The bits do not depend on kValues.
namespace moat::gpu::kda {

__device__ __forceinline__ int team_index() { return static_cast<int>(threadIdx.x / kTeamLanes); }
__device__ __forceinline__ int team_lane() { return static_cast<int>(threadIdx.x % kTeamLanes); }
__device__ __forceinline__ int lane_channel() { return 4 * team_lane(); }
// Shuffles need whole warps, so a warp's second team may work on a token that is not there.
__device__ __forceinline__ int whole_warps(int teams) { return round_up(teams, kWarpSize / kTeamLanes); }

inline constexpr int kKeyLanes = 8;
inline constexpr int kLaneKeys = kKdaDim / kKeyLanes;

__device__ __forceinline__ int key_lane() { return team_lane() / 4; }
__device__ __forceinline__ int own_key(int index) { return 4 * (index / 4 * kKeyLanes + key_lane()) + index % 4; }

// This lane's entries of a vector over the keys.
class KeyVector {
 public:
  __device__ __forceinline__ explicit KeyVector(const float* all) {
#pragma unroll
    for (int run = 0; run < kLaneKeys / 4; ++run) runs_[run] = load4(all + own_key(4 * run));
  }
  __device__ __forceinline__ float operator[](int index) const { return runs_[index / 4][index % 4]; }

 private:
  Float4 runs_[kLaneKeys / 4];
};

struct PlainAccess {
  template <typename T>
  __device__ __forceinline__ static T read(const void* address) {
    return *static_cast<const T*>(address);
  }
  template <typename T>
  __device__ __forceinline__ static void write(void* address, T value) {
    *static_cast<T*>(address) = value;
  }
};

template <int kValues>
class StatePart {
  static constexpr int kRunValues = kValues < 4 ? kValues : 4;
  using Run = std::conditional_t<kRunValues == 4, float4, std::conditional_t<kRunValues == 2, float2, float>>;

 public:
  static constexpr int kTeamColumns = 4 * kValues;

  // A value for each of this lane's columns.
  struct alignas(sizeof(Run)) Row {
    float values[kValues] = {};

    // From a row that starts at the block's first column.
    template <typename Access = PlainAccess>
    __device__ __forceinline__ void load(const float* row) {
#pragma unroll
      for (int v = 0; v < kValues; v += kRunValues) {
        const Run run = Access::template read<Run>(row + column(v));
        memcpy(&values[v], &run, sizeof(Run));
      }
    }

    // Of the partial sums of own_column().
    __device__ __forceinline__ float total() const {
      Row sums = *this;
      sum_scattered<kValues, 4, kTeamLanes>(sums.values);
      return sums.values[0];
    }
  };

  // Columns count from the block's first.
  __device__ __forceinline__ static int column(int value) {
    return team_index() * kTeamColumns + (value / kRunValues * 4 + team_lane() % 4) * kRunValues + value % kRunValues;
  }
  __device__ __forceinline__ static int own_column() { return column(key_lane() % kValues); }
  // Of the lanes with the same own_column(), one.
  __device__ __forceinline__ static bool leads_column() { return key_lane() < kValues; }

  // From each lane's value for its own_column().
  __device__ __forceinline__ static Row gather(float own) {
    const int first_lane = lane_index() - 4 * key_lane();
    Row row;
#pragma unroll
    for (int v = 0; v < kValues; ++v) row.values[v] = kValues == 1 ? own : shuffle(own, first_lane + 4 * v);
    return row;
  }

  template <typename Access = PlainAccess>
  __device__ __forceinline__ void load(const KdaState& state, int first_column = 0) {
#pragma unroll
    for (int k = 0; k < kLaneKeys; ++k) rows_[k].template load<Access>(&state.matrix[own_key(k)][first_column]);
  }

  template <typename Access = PlainAccess>
  __device__ __forceinline__ void store(KdaState& state, int first_column = 0) const {
#pragma unroll
    for (int k = 0; k < kLaneKeys; ++k) {
#pragma unroll
      for (int v = 0; v < kValues; v += kRunValues) {
        Run run;
        memcpy(&run, &rows_[k].values[v], sizeof(Run));
        Access::write(&state.matrix[own_key(k)][first_column + column(v)], run);
      }
    }
  }

  // S = diag(factors) S
  __device__ __forceinline__ void decay(const KeyVector& factors) {
    for_each([&](int k, int v) { rows_[k].values[v] *= factors[k]; });
  }

  // S += key update^T
  __device__ __forceinline__ void add(const KeyVector& key, const Row& update) {
    for_each([&](int k, int v) { rows_[k].values[v] = fmaf(key[k], update.values[v], rows_[k].values[v]); });
  }

  // This lane's part of S^T vector.
  __device__ __forceinline__ Row times(const KeyVector& vector) const {
    Row sums;
    for_each([&](int k, int v) { sums.values[v] = fmaf(rows_[k].values[v], vector[k], sums.values[v]); });
    return sums;
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ static void for_each(Visit visit) {
#pragma unroll
    for (int k = 0; k < kLaneKeys; ++k) {
#pragma unroll
      for (int v = 0; v < kValues; ++v) visit(k, v);
    }
  }

  Row rows_[kLaneKeys];
};

// Calls take(row, channel, exp(g)), where `rate` is exp(a_log). `Projection` holds a head's decay weights and biases
// across the block's registers:
//   void load(const KdaWeights& weights, int head);
//   void apply(Matrix<const Bf16> inputs, Finish finish, Take take) const;   calls take(row, channel, finish(f))
template <typename Projection, typename Take>
__device__ __forceinline__ void project_decays(const Projection& projection, Matrix<const Bf16> inputs, float rate,
                                               float bound, Take take) {
  if (bound < 0) {
    projection.apply(inputs, [&](float f) { return fast_exp2(bounded_log2_decay(f, rate, bound)); }, take);
  } else {
    projection.apply(inputs, [&](float f) { return fast_exp2(unbounded_log2_decay(f, rate)); }, take);
  }
}

}  // namespace moat::gpu::kda

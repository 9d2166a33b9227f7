#pragma once

#include "backend/gpu/cuda/expert_tiles.h"
#include "backend/gpu/portable/expert_groups.h"
#include "backend/gpu/portable/load_early.h"

namespace moat::gpu {

// A lane's accumulators for one strip, as [pair of its rows][tile of 8 tokens][register].
template <int kTokenTiles>
struct StripSums {
  float values[2][kTokenTiles][4];
};

// Every group's product with its expert's gate and up matrix, or with its down matrix.
struct ExpertProduct {
  bool is_down = false;
  StripLayout layout;
  Matrix<const Bf16> input;
  Matrix<Bf16> out;  // by place
  const ExpertGroup* groups = nullptr;
  int32_t max_groups = 0;
  const int32_t* rows = nullptr;
  Activation activation;

  // After this, a kernel may read the groups and weights. It must still wait before it reads the input.
  __device__ __forceinline__ void begin() const {
    if (!is_down) wait_for_previous_kernel();
    allow_next_kernel();
  }

  __device__ __forceinline__ ExpertGroup group(int index) const {
    return {load_early(groups[index].expert), load_early(groups[index].first), load_early(groups[index].count)};
  }

  __device__ __forceinline__ int input_row(int place) const { return is_down ? place : rows[place]; }

  // The group has more than kFullTokens pairs.
  template <bool kIsDown, typename Tile, int kFullTokens = 0, int kTokenTiles>
  __device__ __forceinline__ void store_as(const StripSums<kTokenTiles>& sums, const ExpertGroup& group,
                                           int strip) const {
    const int own_token = lane_index() % 4 * 2;
    Bf16* row = out.row(group.first + own_token);
#pragma unroll
    for (int j = 0; j < kTokenTiles; ++j, row += 8 * out.stride) {
      if (8 * j > kFullTokens && 8 * j >= group.count) break;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (8 * j >= kFullTokens && 8 * j + own_token + i >= group.count) continue;
        const float4 values = token_sums<Tile>(sums.values[0][j], sums.values[1][j], i);
        if constexpr (kIsDown) {
          store_down(row + i * out.stride, strip, values);
        } else {
          store_activated(row + i * out.stride, strip, activation, values);
        }
      }
    }
  }

  template <typename Tile, int kTokenTiles>
  __device__ __forceinline__ void store(const StripSums<kTokenTiles>& sums, const ExpertGroup& group, int strip) const {
    is_down ? store_as<true, Tile>(sums, group, strip) : store_as<false, Tile>(sums, group, strip);
  }
};

inline ExpertProduct gate_up_product(const ExpertsArgs& args, const ExpertWork& work) {
  return {
      false,          gate_up_layout(args.shape), args.input, work.activated, work.groups, work.max_groups, work.rows,
      args.activation};
}

inline ExpertProduct down_product(const ExpertsArgs& args, const ExpertWork& work) {
  return {true,        down_layout(args.shape), work.activated, work.outputs,
          work.groups, work.max_groups,         work.rows,      args.activation};
}

// The whole op, around a function that launches a kernel for an ExpertProduct.
template <typename Multiply>
void run_expert_products(const Gpu& gpu, const ExpertsArgs& args, int group_capacity, std::byte* scratch,
                         Multiply multiply) {
  const ExpertWork work = lay_out_expert_work(args, group_capacity, scratch);
  group_pairs(gpu, args, work);
  multiply(gate_up_product(args, work));
  multiply(down_product(args, work));
  combine_pairs(gpu, args, work);
}

}  // namespace moat::gpu

#pragma once

#include <algorithm>

#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/attention_math.h"

namespace moat::gpu::gfx950 {

// One wave's attention for kBands tiles of queries. Everything is transposed: keys and values are the first operand, so
// a lane holds one query of each band throughout. Its scores are then already the second product's operand, and any
// number of heads and rows can be stacked as queries, with no copy. Scores are scaled to powers of two.
template <int kKeyDim, int kValueDim, int kBands>
struct Flash {
  static constexpr int kKeys = 2 * kTile;
  static constexpr int kValueTiles = kValueDim / kTile;

  struct Band {
    Operand query[kKeyDim / kOperandColumns];
    int visible = 0;  // keys
    float reference = kLowestScore;
    float total = 0;                // of this lane's keys only, until finish()
    Quad values[kValueTiles] = {};  // entry i of tile t is column 16 t + 4 lane_group() + i

    __device__ __forceinline__ void set_query(const Bf16* row) {
#pragma unroll
      for (int k = 0; k < kKeyDim / kOperandColumns; ++k) {
        query[k] = load<Operand>(row + k * kOperandColumns + lane_group() * kVectorValues);
      }
      // Or the compiler would wait for them in the loop, and so for the copies too.
#pragma unroll
      for (Operand& part : query) wait_for_load(part);
    }

    // Turns the sums into means, and gives the log2 of the total weight.
    __device__ __forceinline__ float finish() {
      total = across_groups(total, Add{});
#pragma unroll
      for (Quad& tile : values) tile *= normalizer(total);
      return reference + fast_log2(total);
    }
  };
  Band bands[kBands];

  // Takes kKeys rows of the panels. Those that no query sees must still be finite.
  template <int kRows>
  __device__ __forceinline__ void attend(const Panel<kRows>* keys, const Panel<kRows>* values, int first_row,
                                         int first_key, float scale) {
    Quad scores[kBands][2] = {};
    read_ahead<2 * kKeyDim / kOperandColumns, kAhead>(
        [&](int i) { return keys[i / 4].operand(first_row + i % 2 * kTile, i / 2 % 2); },
        [&](int i, Operand key) {
#pragma unroll
          for (int b = 0; b < kBands; ++b) scores[b][i % 2] = mfma_bf16(key, bands[b].query[i / 2], scores[b][i % 2]);
        });
    Operand weights[kBands];
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      weigh(bands[b], scores[b], first_key, scale);
      weights[b] = join(narrow_bf16(scores[b][0]), narrow_bf16(scores[b][1]));
    }
    read_ahead<kValueTiles, kAhead>([&](int i) { return values[i / 4].transposed_operand(first_row, i % 4); },
                                    [&](int i, Operand value) {
#pragma unroll
                                      for (int b = 0; b < kBands; ++b)
                                        bands[b].values[i] = mfma_bf16(value, weights[b], bands[b].values[i]);
                                    });
  }

 private:
  static constexpr int kAhead = std::min(6 / kBands, kValueTiles);

  // Weights are relative to a score that may trail the largest by this much. So most tiles need neither an exchange
  // among lanes nor a rescaling.
  static constexpr float kMaxLead = 8;

  // Turns scores into weights.
  template <int kTiles>
  __device__ __forceinline__ static void weigh(Band& band, Quad (&scores)[kTiles], int first_key, float scale) {
    if (ballot(first_key + kTiles * kTile > band.visible) != 0) {
      const int visible = band.visible - first_key - 4 * lane_group();
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        scores[i / 4][i % 4] = i / 4 * kTile + i % 4 < visible ? scores[i / 4][i % 4] : -INFINITY;
      }
    }
    float top = -INFINITY;
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) top = fmaxf(top, scores[i / 4][i % 4]);
    top *= scale;
    if (ballot(top > band.reference + kMaxLead) != 0) {
      top = across_groups(top, Max{});
      const float reference = top > band.reference + kMaxLead ? top : band.reference;
      const float decay = fast_exp2(band.reference - reference);
      band.reference = reference;
      band.total *= decay;
#pragma unroll
      for (Quad& tile : band.values) tile *= decay;
    }
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const float weight = fast_exp2(fmaf(scores[i / 4][i % 4], scale, -band.reference));
      scores[i / 4][i % 4] = weight;
      band.total += weight;
    }
  }
};

}  // namespace moat::gpu::gfx950

#pragma once

#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/attention_math.h"

namespace moat::gpu::gfx950 {

// One wave's attention for kBands tiles of queries. Everything is transposed: keys and values are the first operand, so
// a lane holds one query of each band throughout. Its scores are then already the second product's operand, and any
// number of heads and rows can be stacked as queries, with no copy. Scores are scaled to powers of two.
template <int kKeyDim, int kValueDim, int kBands>
struct Flash {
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

  // Rows that no query sees must still be finite.
  template <int kKeys>
  __device__ __forceinline__ void attend(const Panel<kKeys>* keys, const Panel<kKeys>* values, int first_key, float scale) {
    if (ballot(first_key < bands[kBands - 1].visible) == 0) return;
    Quad scores[kBands][kKeys / kTile] = {};
#pragma unroll
    for (int k = 0; k < kKeyDim / kOperandColumns; ++k) {
#pragma unroll
      for (int t = 0; t < kKeys / kTile; ++t) {
        const Operand key = keys[k / 2].operand(t * kTile, k % 2);
#pragma unroll
        for (int b = 0; b < kBands; ++b) scores[b][t] = mfma_bf16(key, bands[b].query[k], scores[b][t]);
      }
    }
#pragma unroll
    for (int b = 0; b < kBands; ++b) weigh(bands[b], scores[b], first_key, scale);
#pragma unroll
    for (int t = 0; t < kKeys / kTile; t += 2) {
      Operand weights[kBands];
#pragma unroll
      for (int b = 0; b < kBands; ++b) weights[b] = join(narrow_bf16(scores[b][t]), narrow_bf16(scores[b][t + 1]));
#pragma unroll
      for (int v = 0; v < kValueTiles; ++v) {
        const Operand value = values[v / 4].transposed_operand(t * kTile, v % 4);
#pragma unroll
        for (int b = 0; b < kBands; ++b) bands[b].values[v] = mfma_bf16(value, weights[b], bands[b].values[v]);
      }
    }
  }

 private:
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

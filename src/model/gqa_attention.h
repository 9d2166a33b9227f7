#pragma once

#include "checkpoint/draft_config.h"
#include "model/sublayer.h"

namespace moat {

// A draft's attention: a block's rows see each other and a context that is made from the target's taps.
class GqaAttention final : public Sublayer {
 public:
  GqaAttention(const DraftConfig& config, Rope rope, const SublayerSite& site);
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

  // Caches the keys and values of rows that will not themselves attend.
  void store_context(const Pass& pass, Matrix<const Bf16> context) const;

 private:
  void store(const Pass& pass, Matrix<Bf16> query, Matrix<const Bf16> key_value) const;

  int32_t heads_;
  float epsilon_;
  Rope rope_;
  Matrix<const Bf16> input_weight_;  // q, k, v
  const Bf16* query_norm_;
  const Bf16* key_norm_;
  Matrix<const Bf16> output_weight_;

  GqaCache cache_;

  Matrix<Bf16> projected_;
  Matrix<Bf16> attended_;
};

}  // namespace moat

#pragma once

#include "checkpoint/decoder_config.h"
#include "model/sublayer.h"

namespace moat {

// Which of its sequence's new rows a row sees: those up to itself, or, in a draft's block, all.
enum class Visibility { kCausal, kWholeBlock };

// Grouped-query attention with rotary positions.
class GqaAttention final : public Sublayer {
 public:
  GqaAttention(const DecoderConfig& config, Rope rope, Visibility visibility, const SublayerSite& site);
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

  // Caches the keys and values of rows that will not themselves attend.
  void store_context(const Pass& pass, Matrix<const Bf16> context) const;

 private:
  void store(const Pass& pass, Matrix<Bf16> query, Matrix<const Bf16> key_value) const;

  int32_t heads_;
  float epsilon_;
  Rope rope_;
  Visibility visibility_;
  Matrix<const Bf16> input_weight_;  // q, k, v
  const Bf16* query_norm_ = nullptr;
  const Bf16* key_norm_ = nullptr;
  Matrix<const Bf16> output_weight_;

  GqaCache cache_;

  Matrix<Bf16> projected_;
  Matrix<Bf16> attended_;
};

}  // namespace moat

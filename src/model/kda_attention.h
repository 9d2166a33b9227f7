#pragma once

#include "checkpoint/kimi_config.h"
#include "model/sublayer.h"

namespace moat {

class KdaAttention final : public Sublayer {
 public:
  KdaAttention(const KimiConfig& config, const SublayerSite& site);
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

 private:
  int32_t heads_;
  Matrix<const Bf16> input_weight_;  // q, k, v, the gate or its low-rank input, the decay's input, beta
  Matrix<const Bf16> gate_weight_;   // only for a low-rank gate
  KdaWeights weights_;
  Matrix<const Bf16> output_weight_;

  KdaState* states_;
  KdaLogEntry* log_;
  int32_t log_rows_;

  Matrix<Bf16> projected_;
  Matrix<Bf16> expanded_gate_;
  Matrix<Bf16> attended_;
};

}  // namespace moat

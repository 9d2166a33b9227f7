#pragma once

#include "backend/cpu/kernels.h"
#include "ops/sampling.h"

namespace moat::cpu {

// Sampling from one row of logits, in a few passes and with no sort. The row
// has a finite maximum and no NaN.
class LogitRow {
 public:
  LogitRow(const Kernels& kernels, Logits logits, float max_logit)
      : kernels_(kernels), logits_(logits), max_logit_(max_logit) {}

  Cutoff find_cutoff(const Sampler& sampler) const;
  TokenId draw(const Sampler& sampler, int32_t position, float min_logit) const;
  void score(TokenId token, int32_t top_count, TokenScore& out) const;

 private:
  template <typename Visit>
  void visit_between(float low, float high, float temperature, const Visit& visit) const;
  double mass_from(float min_logit, float temperature) const;
  float select(float floor, double wanted, float temperature) const;
  float kth_largest(int32_t k) const;
  void find_best(std::span<TokenId> best) const;

  const Kernels& kernels_;
  Logits logits_;
  float max_logit_;
};

}  // namespace moat::cpu

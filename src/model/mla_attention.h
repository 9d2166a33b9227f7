#pragma once

#include "checkpoint/kimi_config.h"
#include "model/striping.h"
#include "model/sublayer.h"

namespace moat {

class MlaAttention final : public Sublayer {
 public:
  // `striping` is null if each rank has the whole cache.
  MlaAttention(const KimiConfig& config, const Striping* striping, const SublayerSite& site);
  void finish_loading(Device& device) const override;
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

 private:
  // The stepping sequences and the first `chunk_count` chunks.
  void attend_absorbed(const Pass& pass, int32_t chunk_count, Matrix<const Bf16> query, Matrix<const Bf16> gate) const;
  // The stepping rows, with the heads of all the ranks that share out the cache.
  void attend_stripe(const Pass& pass, Matrix<Bf16> query, Matrix<Bf16> latent) const;
  void attend_expanded(const Pass& pass, const Sequence& chunk, Matrix<const Bf16> query,
                       Matrix<const Bf16> gate) const;

  int32_t heads_;
  bool has_gate_;
  const Striping* striping_;
  Matrix<const Bf16> input_weight_;  // the cached values, the query or its low-rank input, any gate
  const Bf16* latent_norm_;
  const Bf16* query_norm_ = nullptr;  // these two only for a low-rank query
  Matrix<const Bf16> query_weight_;
  Matrix<const Bf16> expansion_;
  Matrix<const Bf16> output_weight_;

  MlaCache cache_;

  Matrix<Bf16> projected_;
  Matrix<Bf16> query_;
  Matrix<Bf16> attended_;
  Matrix<float> log_sum_exp_;
  Matrix<Bf16> absorbed_query_;
  Matrix<Bf16> absorbed_out_;
  Matrix<float> stripe_log_sum_exps_;
  Matrix<Bf16> slice_;
  Matrix<Bf16> expanded_slice_;
  Matrix<float> partial_;
};

}  // namespace moat

#pragma once

#include "model/sublayer.h"

namespace moat {

class DenseMlp final : public Sublayer {
 public:
  DenseMlp(int32_t hidden, int32_t inner, Activation activation, const SublayerSite& site);
  void run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const override;

 private:
  Activation activation_;
  Matrix<const Bf16> gate_up_weight_;
  Matrix<const Bf16> down_weight_;
  Matrix<Bf16> gate_up_;
  Matrix<Bf16> inner_;
};

// The activation of a matrix that holds the gate and then the up projection.
inline GluArgs glu_of_halves(Matrix<const Bf16> gate_up, Activation activation, Matrix<Bf16> out) {
  return {gate_up.column_range(0, out.cols), gate_up.column_range(out.cols, out.cols), activation, out};
}

}  // namespace moat

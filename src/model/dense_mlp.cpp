#include "model/dense_mlp.h"

namespace moat {

DenseMlp::DenseMlp(int32_t hidden, int32_t inner, Activation activation, const SublayerSite& site)
    : activation_(activation),
      gate_up_weight_(site.table.stacked({site.linear("gate_proj", inner, hidden, Split::kRows),
                                          site.linear("up_proj", inner, hidden, Split::kRows)})),
      down_weight_(site.table.matrix(site.output_linear("down_proj", hidden, inner))),
      gate_up_(site.activations(gate_up_weight_.rows)),
      inner_(site.activations(down_weight_.cols)) {}

void DenseMlp::run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const Matrix<Bf16> gate_up = gate_up_.top(input.rows);
  const Matrix<Bf16> inner = inner_.top(input.rows);
  pass.ops.linear({.input = input, .weight = gate_up_weight_, .out = gate_up});
  pass.ops.glu(glu_of_halves(gate_up, activation_, inner));
  pass.ops.linear({.input = inner, .weight = down_weight_, .out = out});
}

}  // namespace moat

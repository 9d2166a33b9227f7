#include "model/kda_attention.h"

namespace moat {
namespace {

// cuBLAS takes over twice as long on K3's 6,284 rows as on 6,288.
constexpr int32_t kInputRowMultiple = 16;

}  // namespace

KdaAttention::KdaAttention(const KimiConfig& config, const SublayerSite& site)
    : heads_(config.kda.heads / site.table.shard().count), log_rows_(site.capacity.max_proposals) {
  TensorTable& table = site.table;
  const int32_t hidden = config.hidden;
  const int32_t width = config.kda.heads * kKdaDim;
  const bool has_full_rank_gate = config.kda.has_full_rank_gate;
  const auto by_head = [&](const char* name) { return site.linear(name, width, hidden, Split::kRows); };
  const auto conv = [&](const char* name) {
    return TensorSpec{site.prefix + name, width, kKdaTaps, Split::kRows, {-1, 1}};
  };

  input_weight_ =
      table.stacked({by_head("q_proj"), by_head("k_proj"), by_head("v_proj"),
                     has_full_rank_gate ? by_head("g_proj") : site.linear("g_a_proj", kKdaDim, hidden, Split::kNone),
                     site.linear("f_a_proj", kKdaDim, hidden, Split::kNone),
                     site.linear("b_proj", config.kda.heads, hidden, Split::kRows)},
                    kInputRowMultiple);
  if (!has_full_rank_gate) gate_weight_ = table.matrix(site.linear("g_b_proj", width, kKdaDim, Split::kRows));
  weights_ = {
      .conv = table.floats({conv("q_conv1d.weight"), conv("k_conv1d.weight"), conv("v_conv1d.weight")}),
      .decay_weight = table.matrix(site.linear("f_b_proj", width, kKdaDim, Split::kRows)).data,
      .decay_bias = table.floats({{site.prefix + "dt_bias", width, 1, Split::kRows, {-8, 0}}}),
      .a_log = table.floats({{site.prefix + "A_log", config.kda.heads, 1, Split::kRows, {-0.7F, 0.7F}, kKdaDim}}),
      .out_norm = table.floats({norm_spec(site.prefix + "o_norm", kKdaDim)}),
      .decay_bound = config.kda.decay_bound,
      .epsilon = config.norm_epsilon};
  output_weight_ = table.matrix(site.output_linear("o_proj", hidden, width));

  states_ = site.arenas.states.cache_array<KdaState>(site.capacity.states, heads_);
  log_ = log_rows_ == 0 ? nullptr
                        : site.arenas.states.array<KdaLogEntry>(int64_t{site.capacity.slots} * heads_ * log_rows_);

  projected_ = site.activations(input_weight_.rows);
  expanded_gate_ = site.activations(gate_weight_.rows);
  attended_ = site.activations(heads_ * kKdaDim);
}

void KdaAttention::run(const Pass& pass, Matrix<const Bf16> input, Matrix<Bf16> out) const {
  const Batch& batch = pass.batch;
  const int32_t width = heads_ * kKdaDim;
  const Matrix<Bf16> projected = projected_.top(input.rows);
  pass.ops.linear({.input = input, .weight = input_weight_, .out = projected});

  Matrix<Bf16> gate = projected.column_range(3 * width, gate_weight_ ? kKdaDim : width);
  const int32_t decay_column = 3 * width + gate.cols;
  if (gate_weight_) {
    pass.ops.linear({.input = gate, .weight = gate_weight_, .out = expanded_gate_.top(input.rows)});
    gate = expanded_gate_.top(input.rows);
  }

  KdaArgs args{.sequences = batch.stepping,
               .rows = batch.stepping_rows,
               .heads = heads_,
               .qkv = projected.column_range(0, 3 * width),
               .decay_input = projected.column_range(decay_column, kKdaDim),
               .beta = projected.column_range(decay_column + kKdaDim, heads_),
               .gate = gate,
               .weights = weights_,
               .states = states_,
               .log = log_,
               .log_rows = log_rows_,
               .out = attended_.top(input.rows)};
  if (batch.stepping.count > 0) pass.ops.kda_step(args);
  if (!batch.chunks.empty()) {
    args.sequences = batch.device_chunks(0, std::ssize(batch.chunks));
    args.first_row = batch.stepping_rows;
    args.rows = batch.row_count - batch.stepping_rows;
    pass.ops.kda_prefill(args);
  }
  pass.ops.linear({.input = args.out, .weight = output_weight_, .out = out});
}

}  // namespace moat

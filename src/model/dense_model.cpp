#include "model/dense_model.h"

#include "model/stage_crossing.h"

namespace moat {

DenseModel::DenseModel(const DenseConfig& config, const Placement& placement, const Capacity& capacity, Arenas& arenas)
    : placement_(placement),
      table_(placement.shard, arenas.weights),
      vocabulary_({.tokens = config.vocab_size, .hidden = config.hidden, .is_tied = config.ties_embedding}, placement,
                  table_),
      decoder_(config, Visibility::kCausal,
               {placement.first_layer(config.layers), placement.end_layer(config.layers), capacity.max_rows()},
               {"model.", capacity, table_, arenas}),
      final_norm_(placement.samples() ? table_.vector(norm_spec("model.norm", config.hidden)) : nullptr) {}

void DenseModel::forward(const Pass& pass) const {
  const int32_t rows = pass.batch.row_count;
  const Matrix<Bf16> normed = decoder_.normed();
  const auto cross = [&](Crossing crossing) {
    cross_stages(pass, crossing, decoder_.stream(rows), normed.rows * normed.stride);
  };
  placement_.is_first_stage() ? vocabulary_.embed(pass, decoder_.input(rows)) : cross(Crossing::kReceive);
  decoder_.run(pass);
  if (!placement_.is_last_stage()) cross(Crossing::kSend);
  if (placement_.samples()) decoder_.read(pass, final_norm_, normed.top(rows));
}

}  // namespace moat

#pragma once

#include "checkpoint/model_config.h"
#include "model/decoder.h"
#include "model/model.h"

namespace moat {

// Llama and Qwen3.
class DenseModel final : public Model {
 public:
  DenseModel(const DenseConfig& config, const Placement& placement, const Capacity& capacity, Arenas& arenas);

  const TensorTable& tensors() const override { return table_; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void finish_loading(Device& device) const override { decoder_.finish_loading(device); }
  void forward(const Pass& pass) const override;
  Matrix<const Bf16> output() const override { return decoder_.normed(); }

 private:
  Placement placement_;
  TensorTable table_;
  Vocabulary vocabulary_;
  Decoder decoder_;
  const Bf16* final_norm_;  // null on a stage that does not sample
};

}  // namespace moat

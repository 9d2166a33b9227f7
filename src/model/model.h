#pragma once

#include "model/vocabulary.h"

namespace moat {

// One rank's part of a model. Making one only lays out memory; its tensors() are loaded afterwards.
class Model {
 public:
  virtual ~Model() = default;

  virtual const TensorTable& tensors() const = 0;
  virtual const Vocabulary& vocabulary() const = 0;
  // Call once its tensors are loaded.
  virtual void finish_loading(Device& device) const = 0;

  // Runs this stage's layers, from the tokens or from what the stage before sends.
  virtual void forward(const Pass& pass) const = 0;

  // After a pass: what the output head reads.
  virtual Matrix<const Bf16> output() const = 0;
  // After a pass: what a draft reads of the layers that it taps, side by side.
  virtual Matrix<const Bf16> taps() const { return {}; }
  // After a pass: the experts that each row chose, for each of this stage's layers that has them.
  virtual std::span<const Matrix<int32_t>> expert_choices() const { return {}; }
};

}  // namespace moat

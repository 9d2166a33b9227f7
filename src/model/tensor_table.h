#pragma once

#include <string>
#include <vector>

#include "checkpoint/safetensors.h"
#include "model/arena.h"
#include "ops/communicator.h"
#include "ops/experts.h"

namespace moat {

// Which axis the ranks share out.
enum class Split { kNone, kRows, kColumns };

// Dummy values are drawn evenly from this range.
struct ValueRange {
  float low = 1;
  float high = 1;
};

// One tensor of a checkpoint. Axes of length 1 do not count, so a vector is one column.
struct TensorSpec {
  std::string name;
  int32_t rows = 0;
  int32_t cols = 1;
  Split split = Split::kNone;
  ValueRange dummy;
  int32_t padded_rows = 0;  // the checkpoint may have this many rows instead, of which the first `rows` count

  int32_t local_rows(Shard shard) const { return split == Split::kRows ? rows / shard.count : rows; }
  int32_t local_cols(Shard shard) const { return split == Split::kColumns ? cols / shard.count : cols; }
  // Where the local slice starts in the whole tensor.
  int64_t first_local_value(Shard shard) const {
    if (split == Split::kNone) return 0;
    return int64_t{shard.rank} * local_cols(shard) * (split == Split::kRows ? local_rows(shard) : 1);
  }
};

// NAME.weight, whose dummy outputs are `gain` times as large as its inputs.
TensorSpec linear_spec(const std::string& name, int32_t outputs, int32_t inputs, Split split, float gain = 1);
TensorSpec norm_spec(const std::string& name, int32_t size);

// A matrix on the device, and the tensors whose local slices fill it.
struct Parameter {
  struct Part {
    TensorSpec spec;
    int32_t first_row = 0;
    int32_t first_column = 0;
  };

  std::byte* data = nullptr;
  StoredType type = StoredType::kBf16;
  int32_t rows = 0;  // those past the last part are zero
  int32_t cols = 0;
  std::vector<Part> parts;

  int64_t row_bytes() const { return cols * value_bytes(type); }
};

inline ExpertShape local_expert_shape(ExpertShape whole, Shard shard) {
  return {whole.format, whole.width, whole.inner / shard.count};
}

// One layer's routed experts, which the ranks share out by inner width.
struct ExpertGroup {
  std::string prefix;
  int32_t count = 0;
  ExpertShape shape;  // of the local slice
  std::byte* data = nullptr;
  const std::byte** pointers = nullptr;
  int32_t tiered_layer = kNone;  // if set, ExpertTiers holds them, and the two above are null
};

// Every tensor's name, shape, type, sharding and place on the device. Loading, dummy weights and memory budgets all
// read it.
class TensorTable {
 public:
  TensorTable(Shard shard, Arena& arena) : shard_(shard), arena_(&arena) {}

  // Projections that share an input become one product. Rows are padded to a multiple of `row_multiple`.
  Matrix<const Bf16> stacked(const std::vector<TensorSpec>& specs, int32_t row_multiple = 1);
  // So do projections whose outputs are summed.
  Matrix<const Bf16> side_by_side(const std::vector<TensorSpec>& specs);
  Matrix<const Bf16> matrix(const TensorSpec& spec) { return stacked({spec}); }
  const Bf16* vector(const TensorSpec& spec) { return matrix(spec).data; }
  const float* floats(const std::vector<TensorSpec>& specs);
  ExpertGroup experts(const std::string& prefix, int32_t count, ExpertShape whole_shape);
  ExpertGroup tiered_experts(const std::string& prefix, int32_t count, ExpertShape whole_shape);

  Shard shard() const { return shard_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<ExpertGroup>& expert_groups() const { return expert_groups_; }
  const std::vector<ExpertGroup>& tiered_groups() const { return tiered_groups_; }

  // One expert's tensors, in the order of ExpertShape's layout.
  std::vector<Parameter> expert_parameters(const ExpertGroup& group, int32_t expert) const;

 private:
  Parameter stack(const std::vector<TensorSpec>& specs, StoredType type) const;
  const Parameter& place(Parameter parameter);

  Shard shard_;
  Arena* arena_;
  std::vector<Parameter> parameters_;
  std::vector<ExpertGroup> expert_groups_;
  std::vector<ExpertGroup> tiered_groups_;
};

}  // namespace moat

#include "model/tensor_table.h"

#include <cmath>

#include "base/error.h"

namespace moat {
namespace {

Matrix<const Bf16> as_matrix(const Parameter& parameter) {
  return dense_matrix(reinterpret_cast<const Bf16*>(parameter.data), parameter.rows, parameter.cols);
}

}  // namespace

TensorSpec linear_spec(const std::string& name, int32_t outputs, int32_t inputs, Split split, float gain) {
  const float bound = gain * std::sqrt(3.0F / static_cast<float>(inputs));
  return {name + ".weight", outputs, inputs, split, {-bound, bound}};
}

TensorSpec norm_spec(const std::string& name, int32_t size) { return {name + ".weight", size}; }

Parameter TensorTable::stack(const std::vector<TensorSpec>& specs, StoredType type) const {
  Parameter parameter{.type = type, .cols = specs.front().local_cols(shard_)};
  for (const TensorSpec& spec : specs) {
    parameter.parts.push_back({spec, parameter.rows, 0});
    parameter.rows += spec.local_rows(shard_);
  }
  return parameter;
}

const Parameter& TensorTable::place(Parameter parameter) {
  parameter.data = arena_->array<std::byte>(parameter.rows * parameter.row_bytes());
  return parameters_.emplace_back(std::move(parameter));
}

Matrix<const Bf16> TensorTable::stacked(const std::vector<TensorSpec>& specs, int32_t row_multiple) {
  Parameter parameter = stack(specs, StoredType::kBf16);
  parameter.rows = round_up(parameter.rows, row_multiple);
  return as_matrix(place(std::move(parameter)));
}

Matrix<const Bf16> TensorTable::side_by_side(const std::vector<TensorSpec>& specs) {
  Parameter parameter{.rows = specs.front().local_rows(shard_)};
  for (const TensorSpec& spec : specs) {
    parameter.parts.push_back({spec, 0, parameter.cols});
    parameter.cols += spec.local_cols(shard_);
  }
  return as_matrix(place(std::move(parameter)));
}

const float* TensorTable::floats(const std::vector<TensorSpec>& specs) {
  return reinterpret_cast<const float*>(place(stack(specs, StoredType::kF32)).data);
}

ExpertGroup TensorTable::experts(const std::string& prefix, int32_t count, ExpertShape whole_shape) {
  const ExpertShape shape = local_expert_shape(whole_shape, shard_);
  return expert_groups_.emplace_back(ExpertGroup{prefix, count, shape, arena_->array<std::byte>(count * shape.bytes()),
                                                 arena_->array<const std::byte*>(count)});
}

ExpertGroup TensorTable::tiered_experts(const std::string& prefix, int32_t count, ExpertShape whole_shape) {
  return tiered_groups_.emplace_back(ExpertGroup{.prefix = prefix,
                                                 .count = count,
                                                 .shape = local_expert_shape(whole_shape, shard_),
                                                 .tiered_layer = static_cast<int32_t>(tiered_groups_.size())});
}

std::vector<Parameter> TensorTable::expert_parameters(const ExpertGroup& group, int32_t expert) const {
  const int32_t width = group.shape.width;
  const int32_t inner = group.shape.inner * shard_.count;
  std::vector<Parameter> parameters;
  const auto add = [&](const char* suffix, StoredType type, int32_t values_per_entry) {
    const auto name = [&](const char* matrix) {
      return fmt::format("{}.{}.{}.{}", group.prefix, expert, matrix, suffix);
    };
    parameters.push_back(stack({{name("w1"), inner, width / values_per_entry, Split::kRows}}, type));
    parameters.push_back(stack({{name("w3"), inner, width / values_per_entry, Split::kRows}}, type));
    parameters.push_back(stack({{name("w2"), width, inner / values_per_entry, Split::kColumns}}, type));
  };
  if (group.shape.format == ExpertFormat::kBf16) {
    add("weight", StoredType::kBf16, 1);
  } else {
    add("weight_packed", StoredType::kU8, 2);
    add("weight_scale", StoredType::kU8, kMxfp4Block);
  }
  return parameters;
}

}  // namespace moat

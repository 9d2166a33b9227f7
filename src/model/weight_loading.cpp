#include "model/weight_loading.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace moat {
namespace {

std::vector<int64_t> without_ones(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

void check_parameter(const Parameter& parameter, const Checkpoint& checkpoint) {
  for (const auto& [spec, first_row, first_column] : parameter.parts) {
    const StoredTensor& tensor = checkpoint.tensor(spec.name);
    const bool is_packed = parameter.type == StoredType::kU8;
    require(tensor.type != StoredType::kOther && is_packed == (tensor.type == StoredType::kU8),
            "{}: {} has the type {}, but must have {}; moat reads float weights and MXFP4 experts",
            checkpoint.folder().string(), spec.name, tensor.type_name, is_packed ? "U8" : "a float type");
    const std::vector<int64_t> shape = without_ones(tensor.shape);
    const std::vector<int64_t> expected = without_ones({spec.rows, spec.cols});
    require(shape == expected || (spec.padded_rows > spec.rows && shape == without_ones({spec.padded_rows, spec.cols})),
            "{}: {} has the shape {}, but config.json implies {}; check that they belong together",
            checkpoint.folder().string(), spec.name, tensor.shape, expected);
  }
}

void check_experts(const TensorTable& table, const ExpertGroup& group, const Checkpoint& checkpoint) {
  for (int32_t expert = 0; expert < group.count; ++expert) {
    for (const Parameter& parameter : table.expert_parameters(group, expert)) check_parameter(parameter, checkpoint);
  }
}

// Appends rows [first, last) of a parameter.
void read_rows(const Parameter& parameter, int32_t first, int32_t last, Shard shard, const Checkpoint& checkpoint,
               std::vector<std::byte>& out) {
  const size_t start = out.size();
  out.resize(start + (last - first) * parameter.row_bytes());
  for (const auto& [spec, first_row, first_column] : parameter.parts) {
    const StoredTensor& tensor = checkpoint.tensor(spec.name);
    const int32_t rows = spec.local_rows(shard);
    const int32_t cols = spec.local_cols(shard);
    const int64_t slice_start = spec.first_local_value(shard);
    for (int32_t row = std::max(first, first_row); row < std::min(last, first_row + rows); ++row) {
      copy_values(tensor, slice_start + int64_t{row - first_row} * spec.cols, cols, parameter.type,
                  &out[start + (row - first) * parameter.row_bytes() + first_column * value_bytes(parameter.type)]);
    }
  }
}

int32_t items_per_staging(int64_t item_bytes) {
  return static_cast<int32_t>(std::max<int64_t>(1, kStagingBytes / item_bytes));
}

// `stage` puts some consecutive experts on the device, as the checkpoint lays them out.
void place_experts(const ExpertGroup& group, Backend& backend,
                   const std::function<void(int32_t first, int32_t count, std::byte* staging)>& stage) {
  const int64_t bytes = group.shape.bytes();
  const int32_t batch = std::min(group.count, items_per_staging(bytes));
  const Buffer staging = backend.device->allocate(batch * bytes);
  for (int32_t first = 0; first < group.count; first += batch) {
    const int32_t count = std::min(batch, group.count - first);
    stage(first, count, staging.data());
    backend.ops->pack_experts({group.shape, count, staging.data(), group.data + first * bytes});
  }
  std::vector<const std::byte*> pointers(group.count);
  for (int32_t expert = 0; expert < group.count; ++expert) pointers[expert] = group.data + expert * bytes;
  backend.device->upload(static_cast<void*>(group.pointers), std::as_bytes(std::span(pointers)));
  backend.device->synchronize();
}

// A line for each tenth of a load that is large enough to keep someone waiting.
class Progress {
 public:
  explicit Progress(const TensorTable& table) {
    for (const Parameter& parameter : table.parameters()) total_bytes_ += parameter.rows * parameter.row_bytes();
    for (const ExpertGroup& group : table.expert_groups()) total_bytes_ += group.count * group.shape.bytes();
  }

  void add(int64_t bytes) {
    const int64_t tenths_before = 10 * done_bytes_ / total_bytes_;
    done_bytes_ += bytes;
    if (total_bytes_ > 4 * kGiB && 10 * done_bytes_ / total_bytes_ > tenths_before) {
      log::info("loading [{:<10}] {} of {}", std::string(10 * done_bytes_ / total_bytes_, '#'),
                format_bytes(done_bytes_), format_bytes(total_bytes_));
    }
  }

 private:
  int64_t total_bytes_ = 0;
  int64_t done_bytes_ = 0;
};

uint64_t name_seed(const std::string& name) {
  uint64_t seed = 0;
  for (const char letter : name) seed = random_bits(seed, static_cast<uint8_t>(letter));
  return seed;
}

void fill_dummy_parameter(const Parameter& parameter, Shard shard, Backend& backend) {
  backend.device->fill(parameter.data, parameter.rows * parameter.row_bytes(), std::byte{0});
  for (const auto& [spec, first_row, first_column] : parameter.parts) {
    if (first_column > 0) continue;  // the first of those side by side fills whole rows
    backend.ops->fill_random({.data = parameter.data + first_row * parameter.row_bytes(),
                              .count = int64_t{spec.local_rows(shard)} * parameter.cols,
                              .type = parameter.type == StoredType::kF32 ? FillType::kF32 : FillType::kBf16,
                              .low = spec.dummy.low,
                              .high = spec.dummy.high,
                              .seed = name_seed(spec.name) + (spec.split == Split::kNone ? 0 : shard.rank)});
  }
}

}  // namespace

void copy_values(const StoredTensor& tensor, int64_t first, int32_t count, StoredType type, std::byte* target) {
  const int64_t bytes = value_bytes(type);
  if (tensor.type == type) {
    std::memcpy(target, tensor.data.data() + first * bytes, count * bytes);
    return;
  }
  for (int32_t i = 0; i < count; ++i) {
    const float value = tensor.value(first + i);
    const Bf16 rounded = to_bf16(value);
    std::memcpy(target + i * bytes, type == StoredType::kF32 ? static_cast<const void*>(&value) : &rounded, bytes);
  }
}

void fill_dummy_experts(const ExpertShape& shape, int32_t count, uint64_t seed, std::byte* data, Ops& ops) {
  const float deviation = 1 / std::sqrt(static_cast<float>(shape.width));
  if (shape.format == ExpertFormat::kBf16) {
    ops.fill_random({data, count * shape.bytes() / 2, FillType::kBf16, -deviation, deviation, seed});
    return;
  }
  ops.fill_random({data, count * shape.bytes(), FillType::kByte, 0, 256, seed});
  const float exponent = 127 + std::floor(std::log2(deviation / 3));  // a random code's deviation is about 3
  for (int32_t expert = 0; expert < count; ++expert) {
    ops.fill_random({data + expert * shape.bytes() + 3 * shape.matrix_bytes(), 3 * shape.scale_bytes(), FillType::kByte,
                     exponent, exponent + 2, random_bits(seed, expert)});
  }
}

void check_tensors(const TensorTable& table, const Checkpoint& checkpoint) {
  for (const Parameter& parameter : table.parameters()) check_parameter(parameter, checkpoint);
  for (const ExpertGroup& group : table.expert_groups()) check_experts(table, group, checkpoint);
  for (const ExpertGroup& group : table.tiered_groups()) check_experts(table, group, checkpoint);
}

void load_weights(const TensorTable& table, const Checkpoint& checkpoint, Backend& backend) {
  Progress progress(table);
  std::vector<std::byte> host;
  const auto upload = [&](std::byte* target) {
    backend.device->upload(target, host);
    progress.add(std::ssize(host));
    host.clear();
  };

  for (const Parameter& parameter : table.parameters()) {
    const int32_t batch = items_per_staging(parameter.row_bytes());
    for (int32_t first = 0; first < parameter.rows; first += batch) {
      read_rows(parameter, first, std::min(first + batch, parameter.rows), table.shard(), checkpoint, host);
      upload(parameter.data + first * parameter.row_bytes());
    }
  }
  for (const ExpertGroup& group : table.expert_groups()) {
    place_experts(group, backend, [&](int32_t first, int32_t count, std::byte* staging) {
      for (int32_t expert = first; expert < first + count; ++expert) {
        for (const Parameter& parameter : table.expert_parameters(group, expert)) {
          read_rows(parameter, 0, parameter.rows, table.shard(), checkpoint, host);
        }
      }
      upload(staging);
    });
  }
  backend.device->synchronize();
}

void fill_dummy_weights(const TensorTable& table, Backend& backend) {
  for (const Parameter& parameter : table.parameters()) fill_dummy_parameter(parameter, table.shard(), backend);
  for (const ExpertGroup& group : table.expert_groups()) {
    place_experts(group, backend, [&](int32_t first, int32_t count, std::byte* staging) {
      const uint64_t seed = random_bits(name_seed(group.prefix) + table.shard().rank, first);
      fill_dummy_experts(group.shape, count, seed, staging, *backend.ops);
    });
  }
  backend.device->synchronize();
}

}  // namespace moat

#include "model/weight_loading.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "model/staged_upload.h"

namespace moat {
namespace {

// Half the staging memory, since the host locks three batches, and that takes time too.
constexpr int64_t kBatchBytes = kStagingBytes / 2;
constexpr int64_t kFillBytes = 512 * kKiB;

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

// Rows [first, last) of a parameter.
void read_rows(const Parameter& parameter, int32_t first, int32_t last, Shard shard, const Checkpoint& checkpoint,
               std::byte* out) {
  const Parameter::Part& final_part = parameter.parts.back();
  const int32_t first_padding = std::clamp(final_part.first_row + final_part.spec.local_rows(shard), first, last);
  std::memset(out + (first_padding - first) * parameter.row_bytes(), 0, (last - first_padding) * parameter.row_bytes());
  for (const auto& [spec, first_row, first_column] : parameter.parts) {
    const StoredTensor& tensor = checkpoint.tensor(spec.name);
    const int32_t rows = spec.local_rows(shard);
    const int32_t cols = spec.local_cols(shard);
    const int64_t slice_start = spec.first_local_value(shard);
    for (int32_t row = std::max(first, first_row); row < std::min(last, first_row + rows); ++row) {
      copy_values(tensor, slice_start + int64_t{row - first_row} * spec.cols, cols, parameter.type,
                  out + (row - first) * parameter.row_bytes() + first_column * value_bytes(parameter.type));
    }
  }
}

int32_t items_in(int64_t bytes, int64_t item_bytes) {
  return static_cast<int32_t>(std::max<int64_t>(1, bytes / item_bytes));
}

// Gathers runs of rows, which land one after another, into a batch.
class BatchBuilder {
 public:
  BatchBuilder(Shard shard, const Checkpoint& checkpoint) : shard_(shard), checkpoint_(checkpoint) {}

  void add(const Parameter& parameter, int32_t first_row, int32_t last_row) {
    const auto shared = std::make_shared<const Parameter>(parameter);
    const int32_t step = items_in(kFillBytes, parameter.row_bytes());
    for (int32_t first = first_row; first < last_row; first += step) {
      const int32_t last = std::min(first + step, last_row);
      fills_.emplace_back([=, shard = shard_, checkpoint = &checkpoint_, offset = bytes_](std::byte* batch) {
        read_rows(*shared, first, last, shard, *checkpoint, batch + offset);
      });
      bytes_ += (last - first) * parameter.row_bytes();
    }
  }

  // Returns the batch's size, and starts another.
  int64_t send(StagedUpload& upload, std::byte* target, std::function<void()> then = {}) {
    upload.send(target, bytes_, std::exchange(fills_, {}), std::move(then));
    return std::exchange(bytes_, 0);
  }

 private:
  Shard shard_;
  const Checkpoint& checkpoint_;
  std::vector<StagedUpload::Fill> fills_;
  int64_t bytes_ = 0;
};

int64_t most_batch_bytes(const TensorTable& table) {
  int64_t bytes = 0;
  const auto note = [&](int64_t count, int64_t item_bytes) {
    bytes = std::max(bytes, std::min<int64_t>(count, items_in(kBatchBytes, item_bytes)) * item_bytes);
  };
  for (const Parameter& parameter : table.parameters()) note(parameter.rows, parameter.row_bytes());
  for (const ExpertGroup& group : table.expert_groups()) note(group.count, group.shape.bytes());
  return bytes;
}

void point_to_experts(const ExpertGroup& group, Device& device) {
  std::vector<const std::byte*> pointers(group.count);
  for (int32_t expert = 0; expert < group.count; ++expert) pointers[expert] = group.data + expert * group.shape.bytes();
  device.upload(static_cast<void*>(group.pointers), std::as_bytes(std::span(pointers)));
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

  void finish() const {
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    if (total_bytes_ > kGiB) {
      log::info("loaded {} of weights in {:.2f} s, at {:.1f} GB/s", format_bytes(total_bytes_), seconds,
                static_cast<double>(total_bytes_) / seconds / 1e9);
    }
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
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
  const int64_t batch_bytes = most_batch_bytes(table);
  const Buffer staging = table.expert_groups().empty() ? Buffer() : backend.device->allocate(batch_bytes);
  StagedUpload upload(*backend.device, batch_bytes);
  BatchBuilder batch(table.shard(), checkpoint);

  for (const Parameter& parameter : table.parameters()) {
    const int32_t step = items_in(kBatchBytes, parameter.row_bytes());
    for (int32_t first = 0; first < parameter.rows; first += step) {
      batch.add(parameter, first, std::min(first + step, parameter.rows));
      progress.add(batch.send(upload, parameter.data + first * parameter.row_bytes()));
    }
  }
  for (const ExpertGroup& group : table.expert_groups()) {
    const int32_t step = items_in(kBatchBytes, group.shape.bytes());
    for (int32_t first = 0; first < group.count; first += step) {
      const PackExpertsArgs pack{group.shape, std::min(step, group.count - first), staging.data(),
                                 group.data + first * group.shape.bytes()};
      for (int32_t expert = first; expert < first + pack.count; ++expert) {
        for (const Parameter& parameter : table.expert_parameters(group, expert))
          batch.add(parameter, 0, parameter.rows);
      }
      progress.add(batch.send(upload, staging.data(), [&backend, pack] { backend.ops->pack_experts(pack); }));
    }
    point_to_experts(group, *backend.device);
  }
  upload.finish();
  progress.finish();
}

void fill_dummy_weights(const TensorTable& table, Backend& backend) {
  for (const Parameter& parameter : table.parameters()) fill_dummy_parameter(parameter, table.shard(), backend);
  for (const ExpertGroup& group : table.expert_groups()) {
    const int64_t bytes = group.shape.bytes();
    const int32_t step = std::min(group.count, items_in(kStagingBytes, bytes));
    const Buffer staging = backend.device->allocate(step * bytes);
    for (int32_t first = 0; first < group.count; first += step) {
      const int32_t count = std::min(step, group.count - first);
      const uint64_t seed = random_bits(name_seed(group.prefix) + table.shard().rank, first);
      fill_dummy_experts(group.shape, count, seed, staging.data(), *backend.ops);
      backend.ops->pack_experts({group.shape, count, staging.data(), group.data + first * bytes});
    }
    point_to_experts(group, *backend.device);
    backend.device->synchronize();
  }
  backend.device->synchronize();
}

}  // namespace moat

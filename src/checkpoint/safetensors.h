#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "checkpoint/mapped_file.h"

namespace moat {

enum class StoredType { kBf16, kF16, kF32, kF64, kU8, kOther };

int64_t value_bytes(StoredType type);

struct StoredTensor {
  StoredType type = StoredType::kOther;
  std::string type_name;  // as the file spells it
  std::vector<int64_t> shape;
  std::span<const std::byte> data;  // not aligned
  int32_t shard = 0;
  int64_t file_offset = 0;

  // Value `index` of a float tensor.
  float value(int64_t index) const;
};

// The tensors of a folder: model.safetensors, or the shards that model.safetensors.index.json names.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  const std::vector<std::filesystem::path>& shard_files() const { return shard_files_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  const StoredTensor& tensor(const std::string& name) const;

 private:
  void add_shard(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::vector<std::filesystem::path> shard_files_;
  std::vector<MappedFile> shards_;
  std::unordered_map<std::string, StoredTensor> tensors_;
};

}  // namespace moat

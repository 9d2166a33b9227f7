#include "checkpoint/safetensors.h"

#include <cmath>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/numbers.h"
#include "checkpoint/json_fields.h"
#include "checkpoint/shard_index.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

template <typename T>
T read_unaligned(std::span<const std::byte> data, int64_t index) {
  T value;
  std::memcpy(&value, data.data() + index * sizeof(T), sizeof(T));
  return value;
}

float from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float positive = std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
  if (exponent == 31) positive = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -positive : positive;
}

StoredType parse_type(const std::string& name) {
  if (name == "BF16") return StoredType::kBf16;
  if (name == "F16") return StoredType::kF16;
  if (name == "F32") return StoredType::kF32;
  if (name == "F64") return StoredType::kF64;
  if (name == "U8") return StoredType::kU8;
  return StoredType::kOther;
}

StoredTensor parse_tensor(const JsonFields& entry, const std::string& name, std::span<const std::byte> data) {
  StoredTensor tensor{.type_name = entry.text("dtype"), .shape = entry.naturals("shape")};
  tensor.type = parse_type(tensor.type_name);
  const std::vector<int64_t> offsets = entry.naturals("data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) entry.refuse("data_offsets", "a start and an end");
  require(offsets[1] <= std::ssize(data), "{} is truncated: it ends {} bytes short of the end of {}; download it again",
          entry.source(), offsets[1] - std::ssize(data), name);
  tensor.data = data.subspan(offsets[0], offsets[1] - offsets[0]);

  auto bytes = static_cast<double>(value_bytes(tensor.type));  // a product of integers could wrap
  for (const int64_t size : tensor.shape) bytes *= static_cast<double>(size);
  require(tensor.type == StoredType::kOther || bytes == static_cast<double>(tensor.data.size()),
          "{} is corrupt: {} has {} bytes, but its shape needs {:.0f}; download it again", entry.source(), name,
          tensor.data.size(), bytes);
  return tensor;
}

std::set<fs::path> shard_paths(const fs::path& folder) {
  const fs::path index = folder / kShardIndexFile;
  const fs::path single = folder / kSingleShardFile;
  if (!fs::exists(index)) {
    require(fs::exists(single),
            "{} has neither model.safetensors nor model.safetensors.index.json; download the weights, or pass "
            "--load-format dummy for random ones",
            folder.string());
    return {single};
  }
  std::set<fs::path> paths;
  for (const std::string& name : read_shard_names(index)) {
    require(fs::exists(folder / name), "the shard {} is missing, though {} lists it; download it",
            (folder / name).string(), index.filename().string());
    paths.insert(folder / name);
  }
  return paths;
}

}  // namespace

int64_t value_bytes(StoredType type) {
  switch (type) {
    case StoredType::kBf16:
    case StoredType::kF16:
      return 2;
    case StoredType::kF32:
      return 4;
    case StoredType::kF64:
      return 8;
    default:
      return 1;
  }
}

float StoredTensor::value(int64_t index) const {
  switch (type) {
    case StoredType::kBf16:
      return to_float(read_unaligned<Bf16>(data, index));
    case StoredType::kF16:
      return from_f16(read_unaligned<uint16_t>(data, index));
    case StoredType::kF32:
      return read_unaligned<float>(data, index);
    case StoredType::kF64:
      return static_cast<float>(read_unaligned<double>(data, index));
    default:
      throw InternalError("{} is not a float type", type_name);
  }
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  for (const fs::path& path : shard_paths(folder)) add_shard(path);
}

void Checkpoint::add_shard(const fs::path& path) {
  const MappedFile& file = shards_.emplace_back(path);
  shard_files_.push_back(path);
  require(!file.text().starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path.string());
  const std::span<const std::byte> bytes = file.bytes();
  const uint64_t header_bytes = bytes.size() < 8 ? 0 : read_unaligned<uint64_t>(bytes, 0);
  require(header_bytes <= kMaxHeaderBytes, "{} is not a safetensors file; download it again", path.string());
  require(8 + header_bytes <= bytes.size(), "{} is truncated: it ends inside its header; download it again",
          path.string());

  const JsonFields header = JsonFields::parse(file.text().substr(8, header_bytes), path.string());
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor = parse_tensor(header.object(name), name, bytes.subspan(8 + header_bytes));
    tensor.shard = static_cast<int32_t>(shards_.size() - 1);
    tensor.file_offset = tensor.data.data() - bytes.data();
    const bool is_new = tensors_.emplace(name, std::move(tensor)).second;
    require(is_new, "{} is in {} and in another shard; the folder mixes two checkpoints", name, path.string());
  }
}

const StoredTensor& Checkpoint::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  require(found != tensors_.end(), "{} has no tensor {}; check that config.json belongs to these weights",
          folder_.string(), name);
  return found->second;
}

}  // namespace moat

#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace moat {

inline constexpr const char* kSingleShardFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";

// Each once. All are in the index's own folder.
std::vector<std::string> read_shard_names(const std::filesystem::path& index);

}  // namespace moat

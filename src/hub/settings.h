#pragma once

#include <filesystem>
#include <string>

namespace moat::hub {

struct Settings {
  std::string endpoint;  // with no slash at the end
  std::filesystem::path cache;
  std::string token;         // empty for none
  std::string certificates;  // a file that replaces the system's, or empty
  bool is_offline = false;
  bool draws_bar = false;
  // For how long the hub may be silent.
  int metadata_timeout_seconds = 0;
  int download_timeout_seconds = 0;
};

// From the environment variables that huggingface_hub reads. A `cache` that is not empty overrides theirs.
Settings read_settings(const std::filesystem::path& cache);

}  // namespace moat::hub

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Tests run in the repository's root.
namespace moat::test {

inline constexpr const char* kNanoPath = "models/k3-nano";
inline constexpr const char* kNanoDraftPath = "models/k3-nano-dspark";

// K3's published config, index and tokenizer, which the repository does not hold: the folder that K3_DATA names.
std::optional<std::filesystem::path> k3_data();
inline constexpr const char* kNoK3Data = "skipped: set K3_DATA to a folder with K3's published files";

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace moat::test

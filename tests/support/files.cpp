#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"

namespace moat::test {

std::optional<std::filesystem::path> k3_data() {
  const char* path = std::getenv("K3_DATA");
  if (path == nullptr || !std::filesystem::is_directory(path)) return std::nullopt;
  return path;
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  ensure(file.good(), "cannot read {}", path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  file << content << std::flush;
  ensure(file.good(), "cannot write {}", path.string());
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "moat-XXXXXX";
  ensure(mkdtemp(name.data()) != nullptr, "cannot make {}", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace moat::test

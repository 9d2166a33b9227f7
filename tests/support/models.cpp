#include "support/models.h"

#include "base/error.h"

namespace moat::test {

ModelCopy::ModelCopy(const std::filesystem::path& original) { std::filesystem::copy(original, path()); }

void ModelCopy::replace(const std::string& file, std::string_view from, std::string_view to) const {
  std::string content = read_file(path() / file);
  const size_t at = content.find(from);
  ensure(at != std::string::npos, "{} does not hold {}", file, from);
  write_file(path() / file, content.replace(at, from.size(), to));
}

std::string input_error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace moat::test

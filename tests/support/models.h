#pragma once

#include <functional>

#include "support/files.h"

namespace moat::test {

// A copy of a model's folder, to damage.
class ModelCopy {
 public:
  explicit ModelCopy(const std::filesystem::path& original = kNanoPath);

  const std::filesystem::path& path() const { return folder_.path(); }
  // The first occurrence, which must exist.
  void replace(const std::string& file, std::string_view from, std::string_view to) const;

 private:
  TemporaryFolder folder_;
};

// The message of the InputError that `work` throws, or an empty string.
std::string input_error_of(const std::function<void()>& work);

}  // namespace moat::test

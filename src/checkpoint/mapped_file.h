#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace moat {

// A whole file, read-only. Only the pages that are touched are read from disk.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::span<const std::byte> bytes() const { return {data_.get(), data_.get_deleter().bytes}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_.get()), bytes().size()}; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Unmap> data_{nullptr, Unmap{0}};
};

}  // namespace moat

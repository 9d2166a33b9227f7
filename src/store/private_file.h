#pragma once

#include <filesystem>
#include <span>

namespace moat {

// A file that only its user can read. Every failure is an InputError that names the file and the cause.
class PrivateFile {
 public:
  // Makes it if it is absent. Refuses a link, and a file of another user.
  explicit PrivateFile(std::filesystem::path path);
  PrivateFile(const PrivateFile&) = delete;
  PrivateFile& operator=(const PrivateFile&) = delete;
  ~PrivateFile();

  const std::filesystem::path& path() const { return path_; }
  int64_t bytes() const;
  // False if the file ends first.
  bool read(int64_t offset, std::span<std::byte> target) const;
  void write(int64_t offset, std::span<const std::byte> source) const;
  void cut_to(int64_t most_bytes) const;
  // Waits until it is on the disk, and lets the system use its cached pages for something else.
  void sync() const;

  // Until the file is closed. False if another holds it and `waits` is not set.
  bool lock(bool waits) const;

 private:
  void check(bool succeeded, const char* action) const;

  std::filesystem::path path_;
  int descriptor_;
};

// Makes it, and any folders above it, if it is absent.
void make_private_folder(const std::filesystem::path& path);

}  // namespace moat

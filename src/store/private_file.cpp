#include "store/private_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace moat {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

int open_private(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) throw InputError("cannot open {}: {}", path.string(), last_error());
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      fchmod(descriptor, S_IRUSR | S_IWUSR) != 0) {
    close(descriptor);
    throw InputError("{} is not a plain file of this user's", path.string());
  }
  return descriptor;
}

}  // namespace

PrivateFile::PrivateFile(std::filesystem::path path) : path_(std::move(path)), descriptor_(open_private(path_)) {}

PrivateFile::~PrivateFile() { close(descriptor_); }

int64_t PrivateFile::bytes() const {
  struct stat status{};
  check(fstat(descriptor_, &status) == 0, "measure");
  return status.st_size;
}

bool PrivateFile::read(int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count = pread(descriptor_, target.data(), target.size(), offset);
    if (count == 0) return false;
    if (count < 0 && errno == EINTR) continue;
    check(count > 0, "read");
    offset += count;
    target = target.subspan(count);
  }
  return true;
}

void PrivateFile::write(int64_t offset, std::span<const std::byte> source) const {
  while (!source.empty()) {
    const ssize_t count = pwrite(descriptor_, source.data(), source.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    check(count > 0, "write");
    offset += count;
    source = source.subspan(count);
  }
}

void PrivateFile::cut_to(int64_t most_bytes) const {
  if (bytes() > most_bytes) check(ftruncate(descriptor_, most_bytes) == 0, "shorten");
}

void PrivateFile::sync() const {
  check(fdatasync(descriptor_) == 0, "write");
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

bool PrivateFile::lock(bool waits) const {
  while (flock(descriptor_, LOCK_EX | (waits ? 0 : LOCK_NB)) != 0) {
    if (errno == EWOULDBLOCK) return false;
    check(errno == EINTR, "lock");
  }
  return true;
}

void PrivateFile::check(bool succeeded, const char* action) const {
  if (!succeeded) throw InputError("cannot {} {}: {}", action, path_.string(), last_error());
}

void make_private_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return;
  if (path.has_parent_path()) make_private_folder(path.parent_path());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw InputError("cannot make the folder {}: {}", path.string(), last_error());
  }
}

}  // namespace moat

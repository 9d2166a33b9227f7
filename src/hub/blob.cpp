#include "hub/blob.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "hub/checksum.h"

namespace moat::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kLockPollPeriod{100};

class WritableFile {
 public:
  explicit WritableFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    check(descriptor_ >= 0);
  }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;
  ~WritableFile() { close(descriptor_); }

  // Never appends, so that where locks do not work, as on some cluster file systems, two writers write the same bytes
  // to the same places.
  void write_at(int64_t offset, std::string_view data) const {
    while (!data.empty()) {
      const ssize_t written = pwrite(descriptor_, data.data(), data.size(), offset);
      check(written > 0);
      data.remove_prefix(written);
      offset += written;
    }
  }

  void sync() const { check(fsync(descriptor_) == 0); }

  // The lock of Python's filelock. It lasts until the file is closed, and some holders then remove the file.
  bool try_lock() const {
    fchmod(descriptor_, 0664);  // for others in the group who share the cache
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
    struct stat status{};
    return fstat(descriptor_, &status) != 0 || status.st_nlink > 0;
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) throw fs::filesystem_error("", path_, {errno, std::generic_category()});
  }

  fs::path path_;
  int descriptor_ = -1;
};

// Returns whether the checksum is right. `on_held` is told how much of the file is on the disk.
bool complete(const BlobSource& source, const fs::path& partial, const std::function<void(int64_t)>& on_held,
              const std::stop_token& stop) {
  const File& file = source.file;
  const WritableFile output(partial);
  Checksum checksum(file.checksum(), file.bytes);
  int64_t offset = checksum.add_file(partial, [](int64_t) {});
  const auto store = [&](std::string_view data) {
    require(offset + std::ssize(data) <= file.bytes, "the hub sent more of {} than the {} bytes that it listed",
            source.path, file.bytes);
    output.write_at(offset, data);
    checksum.add(data);
    offset += std::ssize(data);
    on_held(offset);
  };
  if (offset < file.bytes) source.client.download(source.commit, source.path, offset, store, stop);
  output.sync();
  return checksum.matches();
}

}  // namespace

int64_t held_bytes(const Cache& cache, const File& file) {
  if (bytes_at(cache.blob(file)) == file.bytes) return file.bytes;
  return std::clamp<int64_t>(bytes_at(cache.partial_blob(file)), 0, file.bytes);
}

void fetch_blob(const BlobSource& source, const Cache& cache, int64_t counted_bytes, Progress& progress,
                const std::stop_token& stop) {
  const File& file = source.file;
  const auto on_held = [&](int64_t bytes) { progress.add(bytes - std::exchange(counted_bytes, bytes)); };
  const auto is_there = [&] { return bytes_at(cache.blob(file)) == file.bytes; };

  std::optional<WritableFile> lock;
  for (int tries = 0; !lock.emplace(cache.lock(file)).try_lock(); ++tries) {
    require(!stop.stop_requested(), "the download has been stopped");
    if (tries == 0) log::info("Waiting for another process that is fetching {}", source.path);
    on_held(held_bytes(cache, file));
    std::this_thread::sleep_for(kLockPollPeriod);
  }

  const fs::path partial = cache.partial_blob(file);
  while (!is_there()) {
    const bool resumes = bytes_at(partial) > 0;
    if (complete(source, partial, on_held, stop)) {
      std::error_code error;
      fs::rename(partial, cache.blob(file), error);
      require(is_there(), "cannot finish {}: {}", partial.string(), error.message());
    } else {
      fs::remove(partial);
      require(resumes, "{} came from the hub with the wrong checksum, and was not kept; try again, and check any proxy",
              source.path);
      log::warning("The part of {} that was in the cache is damaged; fetching all of it", source.path);
    }
  }
  on_held(file.bytes);
}

}  // namespace moat::hub

#include "checkpoint/tensor_reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace moat {
namespace {

// Of a direct read's offset, size and memory.
constexpr int64_t kBlockBytes = 4 * kKiB;
// Less is mostly the drive's latency, which the page cache may save.
constexpr int64_t kLeastDirectBytes = 64 * kKiB;

class File {
 public:
  File(const std::filesystem::path& path, int flags) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_open()) close(descriptor_);
  }

  bool is_open() const { return descriptor_ >= 0; }

  // When it was last written.
  std::pair<int64_t, int64_t> version() const {
    struct stat status{};
    fstat(descriptor_, &status);
    return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  // Fills at least `needed` bytes of `target`. If it fails, errno says why, or is 0 if the file has ended.
  bool read(int64_t offset, std::span<std::byte> target, int64_t needed) const {
    for (int64_t done = 0; done < needed;) {
      errno = 0;
      const ssize_t count = pread(descriptor_, target.data() + done, target.size() - done, offset + done);
      if (count <= 0 && errno != EINTR) return false;
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  }

 private:
  int descriptor_;
};

InputError read_failure(const std::filesystem::path& path) {
  const int error = errno;
  return InputError("cannot read {}: {}", path.string(),
                    error != 0 ? std::generic_category().message(error) : "it has been cut short since the start");
}

}  // namespace

struct TensorReader::Shard {
  explicit Shard(const std::filesystem::path& path) : path(path), direct(path, O_DIRECT), cached(path, 0) {
    if (!cached.is_open()) throw read_failure(path);
    first_version = cached.version();
  }

  std::filesystem::path path;
  File direct;  // some file systems refuse to open or to read it
  File cached;
  std::pair<int64_t, int64_t> first_version;
};

TensorReader::TensorReader(const Checkpoint& checkpoint) {
  for (const std::filesystem::path& path : checkpoint.shard_files()) shards_.push_back(std::make_unique<Shard>(path));
}

TensorReader::~TensorReader() = default;

std::span<const std::byte> TensorReader::read(const StoredTensor& tensor, int64_t first_byte, int64_t bytes,
                                              std::vector<std::byte>& room) const {
  const Shard& shard = *shards_[tensor.shard];
  const int64_t offset = tensor.file_offset + first_byte;
  const int64_t lead = offset % kBlockBytes;
  const int64_t block_bytes = round_up(lead + bytes, kBlockBytes);
  room.resize(std::max<size_t>(room.size(), block_bytes + kBlockBytes));
  const auto address = reinterpret_cast<intptr_t>(room.data());
  const std::span blocks = std::span(room).subspan(round_up(address, kBlockBytes) - address, block_bytes);
  const std::span wanted = blocks.subspan(lead, bytes);

  const bool was_direct = bytes >= kLeastDirectBytes && shard.direct.read(offset - lead, blocks, lead + bytes);
  if (!was_direct && !shard.cached.read(offset, wanted, bytes)) throw read_failure(shard.path);
  require(shard.cached.version() == shard.first_version, "cannot read {}: it has been written to since the start",
          shard.path.string());
  return wanted;
}

}  // namespace moat

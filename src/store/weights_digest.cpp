#include "store/weights_digest.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <future>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/types.h"
#include "base/units.h"
#include "checkpoint/mapped_file.h"
#include "checkpoint/shard_index.h"
#include "ops/reference/host_limits.h"
#include "store/private_file.h"

namespace moat {
namespace {

namespace fs = std::filesystem;

// File times are coarse, so a file that changed so lately could change again without a sign.
constexpr time_t kSettlingSeconds = 2;
constexpr size_t kSamples = 16;
constexpr size_t kSampleBytes = 4 * kKiB;
constexpr size_t kMostRemembered = 1024;
constexpr int64_t kBytesWorthALogLine = 4 * kGiB;

struct Remembered {
  Digest content;
  Digest seal;  // of the content and the file's stamp, so that a damaged entry matches no file
};

struct File {
  MappedFile mapping;
  Digest stamp;
  bool is_settled = false;
  std::optional<Digest> content;
};

std::vector<fs::path> paths_of(const fs::path& folder, bool has_weights) {
  std::vector<fs::path> paths = {folder / "config.json"};
  if (!has_weights) return paths;
  const fs::path index = folder / kShardIndexFile;
  if (!fs::exists(index)) return {paths.front(), folder / kSingleShardFile};
  for (const std::string& name : read_shard_names(index)) paths.push_back(folder / name);
  return paths;
}

// No user can set the change time. The samples are for read-only images, whose files all have the same times.
File open_file(const fs::path& path) {
  File file{MappedFile(path)};
  struct stat status{};
  require(stat(path.c_str(), &status) == 0, "cannot read {}", path.string());
  file.stamp =
      sha256({bytes_of(status.st_ino), bytes_of(status.st_size), bytes_of(status.st_mtim), bytes_of(status.st_ctim)});
  const std::span<const std::byte> bytes = file.mapping.bytes();
  for (size_t i = 0; i < kSamples; ++i) {
    const auto rest = bytes.subspan(bytes.size() / kSamples * i);
    file.stamp = sha256({file.stamp, rest.first(std::min(rest.size(), kSampleBytes))});
  }
  file.is_settled = status.st_ctim.tv_sec + kSettlingSeconds < std::time(nullptr);
  return file;
}

void digest_contents(const std::vector<File*>& files) {
  int64_t bytes = 0;
  for (const File* file : files) bytes += std::ssize(file->mapping.bytes());
  if (bytes >= kBytesWorthALogLine) {
    log::info("reading {} of weights once, to tie the prefix cache to them", format_bytes(bytes));
  }
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<size_t>(files.size(), host_processors()));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < files.size(); i = next++) files[i]->content = sha256({files[i]->mapping.bytes()});
    });
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

Digest digest_checkpoint(const fs::path& folder, bool has_weights, const fs::path& memo) {
  const PrivateFile memo_file(memo);
  memo_file.lock(/*waits=*/true);
  std::vector<Remembered> remembered(std::min(memo_file.bytes() / sizeof(Remembered), kMostRemembered));
  memo_file.read(0, std::as_writable_bytes(std::span(remembered)));

  std::vector<File> files;
  for (const fs::path& path : paths_of(folder, has_weights)) files.push_back(open_file(path));
  std::vector<File*> unknown;
  for (File& file : files) {
    const auto known = std::ranges::find_if(
        remembered, [&](const Remembered& entry) { return entry.seal == sha256({entry.content, file.stamp}); });
    if (known == remembered.end()) {
      unknown.push_back(&file);
    } else {
      file.content = known->content;
    }
  }
  digest_contents(unknown);

  for (const File* file : unknown) {
    const Digest& content = file->content.value();
    if (file->is_settled) remembered.insert(remembered.begin(), {content, sha256({content, file->stamp})});
  }
  remembered.resize(std::min(remembered.size(), kMostRemembered));
  try {
    if (!unknown.empty()) memo_file.write(0, std::as_bytes(std::span(remembered)));
  } catch (const InputError& error) {
    log::warning("the weights will be read again at the next start: {}", error.what());
  }

  Digest digest = {};
  for (const File& file : files) digest = sha256({digest, file.content.value()});
  return digest;
}

}  // namespace moat

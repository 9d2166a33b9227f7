#include "hub/cache.h"

#include <fstream>
#include <random>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/mapped_file.h"
#include "hub/names.h"

namespace moat::hub {
namespace {

namespace fs = std::filesystem;

// Readers take no lock, so a file is made beside its place and then renamed.
fs::path draft_of(fs::path path) { return path += fmt::format(".{:08x}.tmp", std::random_device()()); }

void write_whole(const fs::path& path, std::string_view text) {
  const fs::path draft = draft_of(path);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const bool is_written = (std::ofstream(draft) << text).flush().good();
  if (is_written) fs::rename(draft, path, error);
  if (is_written && !error) return;
  log::warning("Cannot write {}, so the model may not be found without the hub", path.string());
  fs::remove(draft, error);
}

}  // namespace

Cache::Cache(const fs::path& root, std::string model) {
  const std::string name = "models--" + model.replace(model.find('/'), 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

void Cache::link(const std::string& commit, const std::string& name, const File& file) const {
  const fs::path draft = draft_of(snapshot(commit) / name);
  fs::create_directories(snapshot(commit));
  fs::create_symlink(blob(file).lexically_relative(snapshot(commit)), draft);
  fs::rename(draft, snapshot(commit) / name);
}

std::optional<std::string> Cache::read_commit(const std::string& revision) const {
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::write_commit(const std::string& revision, const std::string& commit) const {
  if (read_commit(revision) != commit) write_whole(folder_ / "refs" / revision, commit);
}

std::optional<Listing> Cache::read_listing(const std::string& commit) const {
  try {
    return read_stored_listing(MappedFile(folder_ / "trees" / (commit + ".json")).text());
  } catch (const InputError& error) {
    log::debug("The cache has no list of files for {}: {}", commit, error.what());
    return std::nullopt;
  }
}

void Cache::write_listing(const std::string& commit, const Listing& listing) const {
  write_whole(folder_ / "trees" / (commit + ".json"), stored_listing(listing));
}

int64_t bytes_at(const fs::path& path) {
  std::error_code absent;
  const uintmax_t bytes = fs::file_size(path, absent);
  return absent ? -1 : static_cast<int64_t>(bytes);
}

}  // namespace moat::hub

#include "hub/snapshot.h"

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "checkpoint/shard_index.h"
#include "hub/blob.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/parallel.h"
#include "text/utf8.h"

namespace moat::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* kElsewhere = "choose another place with HF_HOME or --download-dir";

void require_room(const fs::path& cache, const std::string& model, int64_t bytes) {
  fs::create_directories(cache);
  const fs::space_info space = fs::space(cache);
  // Some network file systems report no size at all.
  require(space.capacity == 0 || space.available >= static_cast<uintmax_t>(bytes),
          "{} needs {} more, but {} has only {} free; make room, or {}", model, format_bytes(bytes), cache.string(),
          format_bytes(static_cast<int64_t>(space.available)), kElsewhere);
}

}  // namespace

Snapshot::Snapshot(Settings settings, std::string model, const std::string& revision)
    : settings_(std::move(settings)),
      model_(std::move(model)),
      revision_(revision.empty() ? "main" : revision),
      client_(settings_, model_),
      cache_(settings_.cache, model_) {
  require(is_inner_path(revision_), "the revision {} is not a branch, a tag or a commit", quoted_excerpt(revision_));
  find_commit();
  find_listing();
}

void Snapshot::find_commit() {
  const std::optional<std::string> known = is_sha1(revision_) ? revision_ : cache_.read_commit(revision_);
  commit_ = known.value_or("");
  if (is_sha1(revision_) || settings_.is_offline) return;
  try {
    commit_ = client_.resolve(revision_, /*retries=*/!known);
  } catch (const InputError& error) {
    if (!known) throw;
    log::warning("Using the cached copy of {}, since moat {}", model_, error.what());
  }
}

void Snapshot::find_listing() {
  const bool is_cached = !commit_.empty() && bytes_at(folder() / kConfigFile) >= 0;
  require(is_cached || !settings_.is_offline,
          "{} at {} is not in {}, and HF_HUB_OFFLINE forbids fetching it; unset that, or copy the cache here", model_,
          quoted_excerpt(revision_), settings_.cache.string());
  listing_ = cache_.read_listing(commit_);
  if (listing_ || settings_.is_offline) return;
  try {
    cache_.write_listing(commit_, listing_.emplace(client_.list(commit_)));
  } catch (const InputError& error) {
    if (!is_cached) throw;
    log::warning("Using the cached files of {}, which may not be all: {}", model_, error.what());
  }
}

void Snapshot::fetch_small_files() const {
  if (!listing_) return;
  require(listing_->contains(kConfigFile), "{} has no {}, so it is not in the format that moat reads", model_,
          kConfigFile);
  std::vector<std::string> names;
  for (const char* name : kSmallFiles) {
    if (listing_->contains(name)) names.emplace_back(name);
  }
  fetch(*listing_, names);
  // An older commit, which may have its weights, stays in use until this one has its own.
  if (revision_ != commit_ && !cache_.read_commit(revision_)) cache_.write_commit(revision_, commit_);
}

void Snapshot::fetch_weights() const {
  if (!listing_) return;
  if (listing_->contains(kShardIndexFile)) {
    fetch(*listing_, {kShardIndexFile});
    fetch(*listing_, read_shard_names(folder() / kShardIndexFile));
  } else {
    require(listing_->contains(kSingleShardFile), "{} has no {}; moat reads weights in no other format", model_,
            kSingleShardFile);
    fetch(*listing_, {kSingleShardFile});
  }
  if (revision_ != commit_) cache_.write_commit(revision_, commit_);
}

void Snapshot::fetch(const Listing& listing, const std::vector<std::string>& names) const try {
  std::vector<BlobSource> missing;
  std::vector<int64_t> held;
  int64_t total_bytes = 0;
  int64_t total_held = 0;
  for (const std::string& name : names) {
    const auto found = listing.find(name);
    require(found != listing.end(), "{} lacks {}, which its index names", model_, quoted_excerpt(name));
    const File& file = found->second;
    if (bytes_at(folder() / name) == file.bytes) continue;
    require(!settings_.is_offline || bytes_at(cache_.blob(file)) == file.bytes,
            "the cached copy of {} lacks {}, and HF_HUB_OFFLINE forbids fetching it; unset that", model_, name);
    missing.push_back({client_, commit_, name, file});
    total_bytes += file.bytes;
    total_held += held.emplace_back(held_bytes(cache_, file));
  }
  if (missing.empty()) return;

  require_room(settings_.cache, model_, total_bytes - total_held);
  log::info("Fetching {} of {}, in {} file{}", format_bytes(total_bytes - total_held), model_, missing.size(),
            missing.size() == 1 ? "" : "s");
  Progress progress("fetching", total_held, total_bytes, settings_.draws_bar);
  for_each_file(missing.size(), [&](size_t index, const std::stop_token& stop) {
    fetch_blob(missing[index], cache_, held[index], progress, stop);
    cache_.link(commit_, missing[index].path, missing[index].file);
  });
} catch (const fs::filesystem_error& error) {
  throw InputError("cannot write {} in the cache: {}; mend that, or {}",
                   (error.path2().empty() ? error.path1() : error.path2()).string(), error.code().message(),
                   kElsewhere);
}

}  // namespace moat::hub

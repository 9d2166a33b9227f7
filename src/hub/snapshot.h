#pragma once

#include <vector>

#include "hub/cache.h"
#include "hub/client.h"

namespace moat::hub {

// One commit of a model on the Hugging Face hub, and its folder in the cache.
class Snapshot {
 public:
  // `revision` is a branch, a tag or a commit, or empty for main. If the hub does not answer, the commit that it stood
  // for last time is taken. The hub is never asked about a commit whose files are cached.
  Snapshot(Settings settings, std::string model, const std::string& revision);

  const std::string& commit() const { return commit_; }
  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  // Absent if neither the cache nor the hub gave one, which leaves the files that are in the folder.
  const std::optional<Listing>& listing() const { return listing_; }

  // The config and the tokenizer.
  void fetch_small_files() const;
  void fetch_weights() const;

 private:
  void find_commit();
  void find_listing();
  void fetch(const Listing& listing, const std::vector<std::string>& names) const;

  Settings settings_;
  std::string model_;
  std::string revision_;
  Client client_;
  Cache cache_;
  std::string commit_;
  std::optional<Listing> listing_;
};

}  // namespace moat::hub

#pragma once

#include <filesystem>
#include <optional>

#include "hub/listing.h"

namespace moat::hub {

// One model's part of the cache, laid out as huggingface_hub does it.
class Cache {
 public:
  Cache(const std::filesystem::path& root, std::string model);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const File& file) const { return folder_ / "blobs" / file.checksum(); }
  std::filesystem::path partial_blob(const File& file) const { return blob(file) += ".incomplete"; }
  std::filesystem::path lock(const File& file) const { return locks_ / (file.checksum() + ".lock"); }

  // Makes the blob appear in the snapshot. `name` has no folder.
  void link(const std::string& commit, const std::string& name, const File& file) const;

  // What is damaged counts as absent. Failing to write only logs a warning, as the cache may be read-only.
  std::optional<std::string> read_commit(const std::string& revision) const;
  void write_commit(const std::string& revision, const std::string& commit) const;
  std::optional<Listing> read_listing(const std::string& commit) const;
  void write_listing(const std::string& commit, const Listing& listing) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// -1 if there is no such file.
int64_t bytes_at(const std::filesystem::path& path);

}  // namespace moat::hub

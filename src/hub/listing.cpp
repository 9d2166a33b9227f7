#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/names.h"
#include "text/json.h"
#include "text/json_field.h"
#include "text/utf8.h"

namespace moat::hub {
namespace {

using nlohmann::json;

constexpr int kStoredVersion = 1;
// Together they keep a sum of sizes in range.
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 44;
constexpr size_t kMaxFiles = 200'000;

int64_t size_of(const JsonField& entry) {
  const json size = entry.object().value("size", json());
  if (!size.is_number_unsigned() || size.get<uint64_t>() > kMaxFileBytes) entry["size"].fail("is not a file's size");
  return size.get<int64_t>();
}

void add(const std::string& path, File file, Listing& listing) {
  require(is_inner_path(path), "the file name {} would lead out of the cache", quoted_excerpt(path));
  require(!file.sha256.starts_with('*'),
          "its checksums are hidden, as a gated model's are; accept its terms on its page, and set HF_TOKEN");
  require(is_sha1(file.git_sha1) && (file.sha256.empty() || is_sha256(file.sha256)), "{} has no valid checksum",
          quoted_excerpt(path));
  require(listing.size() < kMaxFiles, "it has over {} files", kMaxFiles);
  listing[path] = std::move(file);
}

}  // namespace

void read_listing_page(std::string_view text, Listing& listing) {
  const json page = parse_json(text);
  for (const JsonField& entry : JsonField(page, "the list").items()) {
    if (entry["type"].string() != "file") continue;
    add(entry["path"].string(),
        {.bytes = size_of(entry),
         .git_sha1 = entry["oid"].string(),
         .sha256 = entry["lfs"]["oid"].string_or_empty(),
         .xet_hash = entry["xetHash"].string_or_empty()},
        listing);
  }
}

Listing read_stored_listing(std::string_view text) {
  const json stored = parse_json(text);
  const JsonField root(stored, "the list");
  require(root.object().value("format_version", json()) == kStoredVersion, "it has another format_version");
  Listing listing;
  for (const std::string& path : root["files"].keys()) {
    const JsonField entry = root["files"][path];
    add(path,
        {.bytes = size_of(entry),
         .git_sha1 = entry["blob_id"].string(),
         .sha256 = entry["lfs_sha256"].string_or_empty(),
         .xet_hash = entry["xet_hash"].string_or_empty()},
        listing);
  }
  return listing;
}

std::string stored_listing(const Listing& listing) {
  json files = json::object();
  for (const auto& [path, file] : listing) {
    json& entry = files[path];
    entry["size"] = file.bytes;
    entry["blob_id"] = file.git_sha1;
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.bytes;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return json{{"format_version", kStoredVersion}, {"files", std::move(files)}}.dump();
}

}  // namespace moat::hub

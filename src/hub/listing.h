#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace moat::hub {

struct File {
  int64_t bytes = 0;
  std::string git_sha1;
  std::string sha256;    // only of a large file, for which Git holds a pointer
  std::string xet_hash;  // kept for huggingface_hub

  // Also its name in the cache.
  const std::string& checksum() const { return sha256.empty() ? git_sha1 : sha256; }
};

// Every file of a commit, by path. The readers check each path and checksum, and throw an InputError at a bad one.
using Listing = std::map<std::string, File>;

// Adds one page of the hub's `tree` route.
void read_listing_page(std::string_view text, Listing& listing);

// The form in which huggingface_hub caches a listing.
Listing read_stored_listing(std::string_view text);
std::string stored_listing(const Listing& listing);

}  // namespace moat::hub

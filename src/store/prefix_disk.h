#pragma once

#include "store/disk_items.h"
#include "store/transfer.h"

namespace moat {

// One rank's folder of pages and states, which it holds alone.
class PrefixDisk {
 public:
  // Throws an InputError if the folder cannot be used, or is in use.
  PrefixDisk(const std::filesystem::path& folder, const Digest& identity, ItemLayout pages, ItemLayout states);

  const DiskItems& pages() const { return pages_; }
  const DiskItems& states() const { return states_; }
  // The newest of each entry, without those that have lost an earlier page.
  StoredPrefixes list() const;

 private:
  class Lock {
   public:
    explicit Lock(const std::filesystem::path& folder);

   private:
    PrivateFile file_;
  };

  Lock lock_;
  DiskItems pages_;
  DiskItems states_;
};

// One for each page of the tokens.
std::vector<PageLabel> label_pages(const Digest& salt, std::span<const TokenId> tokens);

}  // namespace moat

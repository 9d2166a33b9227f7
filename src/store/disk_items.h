#pragma once

#include <optional>

#include "store/item_layout.h"
#include "store/private_file.h"
#include "store/sha256.h"

// The stored format, which docs/prefix-tiers.md describes. A change to it, or to the layout of a page or a state on the
// device, needs a new version.
namespace moat {

inline constexpr uint32_t kPrefixFormatVersion = 1;

// Names a page by all that came before it. A state has the label of the page that it follows.
struct PageLabel {
  Digest parent = {};  // the key of the page before, or the salt's digest
  std::array<TokenId, kPageTokens> tokens = {};
  int64_t depth = 0;  // from 1

  Digest key() const;
  bool operator==(const PageLabel&) const = default;
};

// Pages or states on disk: NAME.data holds their bytes, and NAME.index a record for each. Items are overwritten in
// place, and every read is checked, so a write may be torn anywhere. Threads may use different items at once.
class DiskItems {
 public:
  struct Listed {
    int32_t item = 0;
    PageLabel label;
    int64_t written_at = 0;
  };

  static constexpr int64_t kRecordBytes = 368;

  // Empties files of another version or identity, with a log line.
  DiskItems(const std::filesystem::path& folder, const std::string& name, const Digest& identity, ItemLayout layout);

  int64_t stored_bytes() const { return data_.bytes() + index_.bytes(); }
  // Of ids, up to the last that was written.
  int64_t count() const;
  // Forgets the items from this one on.
  void cut_to(int32_t count) const;
  // Those whose record is sound. Their bytes are not checked.
  std::vector<Listed> list() const;

  // These throw an InputError that says what was wrong.
  void read(int32_t item, const PageLabel& label, std::span<std::byte> target) const;
  void write(int32_t item, const PageLabel& label, std::span<const std::byte> source) const;
  void sync() const;

 private:
  struct Record;

  Digest seal(int32_t item, const Record& record) const;

  Digest identity_;
  ItemLayout layout_;
  PrivateFile data_;
  PrivateFile index_;
};

}  // namespace moat

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/pair_merger.h"

namespace moat {

// A byte-level vocabulary whose ids are also its merge ranks.
class BytePairEncoder {
 public:
  // Reads lines of `base64(bytes) rank`. Throws an InputError that says what is wrong with them.
  static BytePairEncoder from_tiktoken(std::string_view lines);

  int32_t size() const { return static_cast<int32_t>(offsets_.size()) - 1; }
  std::string_view bytes_of(TokenId id) const { return {&bytes_[offsets_[id]], offsets_[id + 1] - offsets_[id]}; }

  void append_encoded(std::string_view piece, PairMerger& merger, std::vector<TokenId>& ids) const;

 private:
  // Most tokens fit in `head`, so that a look-up touches one cache line.
  struct Slot {
    uint64_t head = 0;
    uint32_t size = 0;
    TokenId id = kNone;
  };

  BytePairEncoder(std::string bytes, std::vector<size_t> offsets);

  // The token's slot, or the empty one where it would go.
  size_t slot_of(std::string_view token) const;
  TokenId find(std::string_view token) const;

  std::string bytes_;
  std::vector<size_t> offsets_;
  std::vector<Slot> slots_;
  std::vector<TokenId> byte_tokens_;
  std::vector<TokenId> pair_tokens_;  // by two bytes
};

}  // namespace moat

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace moat {

// A byte-level vocabulary whose ids are also its merge ranks.
class BytePairEncoder {
 public:
  // Memory that one thread reuses from piece to piece.
  struct Scratch {
    struct Part {
      TokenId token;
      TokenId joined;  // the token that it would make with the next part, if any
      int32_t previous;
      int32_t next;
    };

    std::vector<Part> parts;      // by first byte
    std::vector<uint64_t> joins;  // a heap of rank and first byte, some of them stale
  };

  // Reads lines of `base64(bytes) rank`. Throws an InputError that says what is wrong with them.
  static BytePairEncoder from_tiktoken(std::string_view lines);

  int32_t size() const { return static_cast<int32_t>(offsets_.size()) - 1; }
  std::string_view bytes_of(TokenId id) const { return {&bytes_[offsets_[id]], offsets_[id + 1] - offsets_[id]}; }

  // Joins the adjacent pair of lowest rank, leftmost on a tie, until none is left, in O(n log n).
  void append_encoded(std::string_view piece, Scratch& scratch, std::vector<TokenId>& ids) const;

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

#pragma once

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/json_field.h"
#include "text/pair_merger.h"
#include "text/spelling_table.h"

namespace moat {

// Throws unless `field` is an id that a vocabulary of about `tokens` entries can have.
TokenId read_token_id(const JsonField& field, size_t tokens);

// A tokenizer.json's `model`: a vocabulary, and its merges in order of rank.
class MergeTable {
 public:
  // A vocabulary that is not byte-level starts from characters, and falls back to bytes. No piece is ever encoded to
  // one of the `withheld` ids, which are sorted.
  MergeTable(const JsonField& model, bool is_byte_level, const std::vector<TokenId>& withheld);

  int32_t size() const { return static_cast<int32_t>(bytes_.size()); }
  std::string_view bytes_of(TokenId id) const { return bytes_[id]; }

  void append_encoded(std::string_view piece, PairMerger& merger, std::vector<TokenId>& ids) const;

 private:
  void add_token(const std::string& spelling, TokenId id);
  void add_symbols(std::string_view piece, PairMerger& merger) const;

  bool is_byte_level_;
  bool prefers_whole_pieces_;
  std::vector<std::string> bytes_;
  SpellingTable pieces_;  // the tokens that a piece, or one character of it, may be as it stands
  std::array<TokenId, 256> byte_tokens_{};
  std::unordered_map<uint64_t, int32_t> ranks_;  // by pair of ids
  std::vector<TokenId> merged_tokens_;           // by rank
};

}  // namespace moat

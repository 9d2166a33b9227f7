#pragma once

#include <bitset>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/types.h"

namespace moat {

// Tokens by their spelling.
class SpellingTable {
 public:
  struct Match {
    TokenId token;
    size_t begin;
    size_t end;
  };

  // False if the spelling is taken. It must not be empty.
  bool add(std::string_view spelling, TokenId token);

  std::optional<TokenId> find(std::string_view spelling) const;

  // The leftmost spelling in `text`, and the longest of those that start there.
  std::optional<Match> search(std::string_view text) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, TokenId, Hash, std::equal_to<>> tokens_;
  std::set<size_t, std::greater<>> sizes_;
  std::bitset<256> first_bytes_;
};

}  // namespace moat

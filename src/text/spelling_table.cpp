#include "text/spelling_table.h"

namespace moat {

bool SpellingTable::add(std::string_view spelling, TokenId token) {
  sizes_.insert(spelling.size());
  first_bytes_.set(static_cast<uint8_t>(spelling.at(0)));
  return tokens_.emplace(spelling, token).second;
}

std::optional<TokenId> SpellingTable::find(std::string_view spelling) const {
  const auto found = tokens_.find(spelling);
  if (found == tokens_.end()) return std::nullopt;
  return found->second;
}

std::optional<SpellingTable::Match> SpellingTable::search(std::string_view text) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t begin = 0; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<uint8_t>(text[begin])]) continue;
    for (auto size = sizes_.lower_bound(text.size() - begin); size != sizes_.end(); ++size) {
      if (const auto token = find(text.substr(begin, *size))) return Match{*token, begin, begin + *size};
    }
  }
  return std::nullopt;
}

}  // namespace moat

#include "text/tokenizer.h"

#include "text/utf8.h"

namespace moat {

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  std::vector<TokenId> ids;
  append_encoded(text, ids);
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  std::string bytes;
  for (const TokenId id : ids) bytes += bytes_of(id);
  return to_valid_utf8(bytes);
}

}  // namespace moat

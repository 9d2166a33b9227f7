#include "text/tokenizer.h"

#include "text/utf8.h"

namespace moat {

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  std::vector<TokenId> ids;
  append_encoded(text, ids);
  return ids;
}

std::vector<TokenId> Tokenizer::encode_prompt(std::string_view text, const PromptStyle& style) const {
  std::vector<TokenId> ids = style.parses_controls ? encode_with_controls(text) : encode(text);
  if (style.adds_opening) ids.insert(ids.begin(), opening_tokens().begin(), opening_tokens().end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  std::string bytes;
  for (const TokenId id : ids) bytes += bytes_of(id);
  return to_valid_utf8(bytes);
}

}  // namespace moat

#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace moat {

struct PromptStyle {
  bool parses_controls = true;
  bool adds_opening = true;
};

// Text to ids and back. Any thread may call it. Invalid UTF-8 is read, and written, as U+FFFD.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Control tokens included.
  virtual int32_t vocab_size() const = 0;

  // Appends the ids of plain text. No control id comes of it, whatever the text spells.
  virtual void append_encoded(std::string_view text, std::vector<TokenId>& ids) const = 0;

  // Also turns the spellings of control tokens into their ids. Only for a raw prompt, never for a part of a chat.
  virtual std::vector<TokenId> encode_with_controls(std::string_view text) const = 0;

  // What the model expects before a raw prompt, such as BOS.
  virtual std::span<const TokenId> opening_tokens() const { return {}; }

  // The token's bytes, which may end inside a character, or a control token's spelling. Empty for an unknown id.
  virtual std::string_view bytes_of(TokenId id) const = 0;

  virtual bool is_control(TokenId id) const = 0;
  // A control token that a completion's text leaves out.
  virtual bool is_special(TokenId id) const { return is_control(id); }
  virtual std::optional<TokenId> find_control(std::string_view spelling) const = 0;

  std::vector<TokenId> encode(std::string_view text) const;
  std::vector<TokenId> encode_prompt(std::string_view text, const PromptStyle& style = {}) const;

  // Valid UTF-8, with control tokens spelled out.
  std::string decode(std::span<const TokenId> ids) const;
};

}  // namespace moat

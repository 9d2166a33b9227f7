#pragma once

#include <map>

#include "text/json_tokenizer/merge_table.h"
#include "text/json_tokenizer/pre_tokenizer.h"
#include "text/sourced_text.h"
#include "text/tokenizer.h"

namespace moat {

// The byte-pair tokenizer that a tokenizer.json describes. See docs/text.md.
class JsonTokenizer final : public Tokenizer {
 public:
  // Throws an InputError that names the first field which is wrong or not supported.
  explicit JsonTokenizer(const JsonField& file);

  int32_t vocab_size() const override;
  void append_encoded(std::string_view text, std::vector<TokenId>& ids) const override;
  std::vector<TokenId> encode_with_controls(std::string_view text) const override;
  std::span<const TokenId> opening_tokens() const override { return opening_tokens_; }
  std::string_view bytes_of(TokenId id) const override;
  bool is_control(TokenId id) const override;
  bool is_special(TokenId id) const override;
  std::optional<TokenId> find_control(std::string_view spelling) const override { return controls_.find(spelling); }

  // A control token comes only of a spelling that is the template's in every byte. `text` must be valid UTF-8.
  std::vector<TokenId> encode_sourced(const SourcedText& text) const;

  // As in SentencePiece, where the first word of a text starts with a space that is not part of it.
  bool pads_first_word() const { return !pre_tokenizer_.is_byte_level(); }

 private:
  struct AddedToken {
    std::string spelling;
    bool is_special = false;
    bool is_control = false;
    bool takes_space_before = false;
    bool takes_space_after = false;
  };
  class Writer;

  static std::map<TokenId, AddedToken> read_added_tokens(const JsonField& file);
  std::vector<TokenId> control_ids() const;

  std::map<TokenId, AddedToken> added_;
  PreTokenizer pre_tokenizer_;
  MergeTable merges_;
  SpellingTable controls_;
  SpellingTable added_words_;  // the added tokens that are not control tokens
  std::vector<TokenId> opening_tokens_;
};

}  // namespace moat

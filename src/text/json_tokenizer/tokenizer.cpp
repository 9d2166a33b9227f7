#include "text/json_tokenizer/tokenizer.h"

#include "base/error.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat {
namespace {

// Qwen3's <think> and <tool_call> are not flagged special, so that decoding keeps them, but they steer it all the same.
bool looks_like_markup(std::string_view spelling) {
  return spelling.size() > 2 &&
         ((spelling.front() == '<' && spelling.back() == '>') || (spelling.front() == '[' && spelling.back() == ']'));
}

void check_decoder(const JsonField& decoder, bool is_byte_level) {
  for (const JsonField& part : parts_of(decoder, "decoders")) {
    if (is_byte_level) {
      part["type"].require_equal("ByteLevel");
    } else {
      part["type"].one_of<int>({{"Replace", 0}, {"Metaspace", 0}, {"ByteFallback", 0}, {"Fuse", 0}, {"Strip", 0}});
    }
  }
}

std::vector<TokenId> read_opening_tokens(const JsonField& post_processor, int32_t vocab_size) {
  constexpr size_t kMaxTokens = 16;
  std::vector<TokenId> tokens;
  for (const JsonField& part : parts_of(post_processor, "processors")) {
    if (!part["type"].one_of<bool>({{"ByteLevel", false}, {"TemplateProcessing", true}})) continue;
    std::vector<JsonField> pieces = part["single"].items();
    if (pieces.empty() || !pieces.back()["Sequence"]) part["single"].fail("must end with the text itself");
    pieces.pop_back();
    for (const JsonField& piece : pieces) {
      for (const JsonField& id : part["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"].items()) {
        tokens.push_back(static_cast<TokenId>(id.whole_number(vocab_size - 1)));
      }
      if (tokens.size() > kMaxTokens) part["single"].fail(fmt::format("must add at most {} tokens", kMaxTokens));
    }
  }
  return tokens;
}

}  // namespace

// Encodes one text from left to right, given where its control tokens are.
class JsonTokenizer::Writer {
 public:
  Writer(const JsonTokenizer& tokenizer, std::string_view text, std::vector<TokenId>& ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids) {}

  // Writes up to the last control token that is spelled between `begin` and `end`.
  void write_controls(size_t begin, size_t end) {
    while (const auto control = search(tokenizer_.controls_, begin, end)) {
      write_words(control->begin);
      write_added(*control);
    }
  }

  void finish() {
    write_words(text_.size());
    write_pieces(text_.size());
  }

 private:
  using Match = SpellingTable::Match;

  std::optional<Match> search(const SpellingTable& table, size_t begin, size_t end) const {
    begin = std::max(begin, written_);
    const auto match = begin < end ? table.search(text_.substr(begin, end - begin)) : std::nullopt;
    if (!match) return std::nullopt;
    return Match{match->token, begin + match->begin, begin + match->end};
  }

  void write_words(size_t end) {
    while (const auto word = search(tokenizer_.added_words_, written_, end)) write_added(*word);
  }

  void write_added(const Match& match) {
    const AddedToken& token = tokenizer_.added_.at(match.token);
    const std::string_view before = text_.substr(written_, match.begin - std::min(written_, match.begin));
    write_pieces(written_ + (token.takes_space_before ? size_before_trailing(before, is_white_space) : before.size()));
    ids_.push_back(match.token);
    written_ = match.end + (token.takes_space_after ? size_of_leading(text_.substr(match.end), is_white_space) : 0);
  }

  void write_pieces(size_t end) {
    tokenizer_.pre_tokenizer_.split(text_.substr(written_, end - written_), written_ == 0, [&](std::string_view piece) {
      tokenizer_.merges_.append_encoded(piece, merger_, ids_);
    });
  }

  const JsonTokenizer& tokenizer_;
  std::string_view text_;
  std::vector<TokenId>& ids_;
  size_t written_ = 0;
  PairMerger merger_;
};

JsonTokenizer::JsonTokenizer(const JsonField& file)
    : added_(read_added_tokens(file)),
      pre_tokenizer_(file),
      merges_(file["model"], pre_tokenizer_.is_byte_level(), control_ids()) {
  for (const auto& [id, token] : added_) {
    require((token.is_control ? controls_ : added_words_).add(token.spelling, id), "added_tokens has {} twice",
            quoted_excerpt(token.spelling));
  }
  check_decoder(file["decoder"], pre_tokenizer_.is_byte_level());
  opening_tokens_ = read_opening_tokens(file["post_processor"], JsonTokenizer::vocab_size());
}

std::map<TokenId, JsonTokenizer::AddedToken> JsonTokenizer::read_added_tokens(const JsonField& file) {
  // Bounds the work of looking for them at each byte.
  constexpr size_t kMaxBytes = 256;
  if (const JsonField type = file["model"]["type"]) type.require_equal("BPE");
  const std::vector<JsonField> items = file["added_tokens"].items();
  const size_t tokens = file["model"]["vocab"].keys().size() + items.size();
  std::map<TokenId, AddedToken> added;
  for (const JsonField& item : items) {
    AddedToken token{.spelling = item["content"].string(),
                     .is_special = item["special"].boolean_or(false),
                     .takes_space_before = item["lstrip"].boolean_or(false),
                     .takes_space_after = item["rstrip"].boolean_or(false)};
    token.is_control = token.is_special || looks_like_markup(token.spelling);
    if (token.spelling.empty() || token.spelling.size() > kMaxBytes) {
      item["content"].fail(fmt::format("must be 1 to {} bytes long", kMaxBytes));
    }
    if (item["single_word"].boolean_or(false)) item["single_word"].fail("must be false");
    if (!added.emplace(read_token_id(item["id"], tokens), std::move(token)).second) item["id"].fail("is used twice");
  }
  return added;
}

std::vector<TokenId> JsonTokenizer::control_ids() const {
  std::vector<TokenId> ids;
  for (const auto& [id, token] : added_) {
    if (token.is_control) ids.push_back(id);
  }
  return ids;
}

int32_t JsonTokenizer::vocab_size() const {
  return std::max(merges_.size(), added_.empty() ? 0 : added_.rbegin()->first + 1);
}

void JsonTokenizer::append_encoded(std::string_view text, std::vector<TokenId>& ids) const {
  if (!is_valid_utf8(text)) return append_encoded(to_valid_utf8(text), ids);
  Writer(*this, text, ids).finish();
}

std::vector<TokenId> JsonTokenizer::encode_with_controls(std::string_view text) const {
  return encode_sourced({to_valid_utf8(text), Source::kTemplate});
}

std::vector<TokenId> JsonTokenizer::encode_sourced(const SourcedText& text) const {
  std::vector<TokenId> ids;
  Writer writer(*this, text.bytes(), ids);
  for (size_t end = 0; end < text.size();) {
    const size_t begin = text.find(Source::kTemplate, end);
    end = text.find_not(Source::kTemplate, begin);
    writer.write_controls(begin, end);
  }
  writer.finish();
  return ids;
}

std::string_view JsonTokenizer::bytes_of(TokenId id) const {
  if (id >= 0 && id < merges_.size() && !merges_.bytes_of(id).empty()) return merges_.bytes_of(id);
  const auto added = added_.find(id);
  return added == added_.end() ? std::string_view() : added->second.spelling;
}

bool JsonTokenizer::is_control(TokenId id) const {
  const auto added = added_.find(id);
  return added != added_.end() && added->second.is_control;
}

bool JsonTokenizer::is_special(TokenId id) const {
  const auto added = added_.find(id);
  return added != added_.end() && added->second.is_special;
}

}  // namespace moat

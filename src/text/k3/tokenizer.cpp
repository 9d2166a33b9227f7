#include "text/k3/tokenizer.h"

#include "base/error.h"
#include "text/spelling_table.h"
#include "text/splitter.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat::k3 {
namespace {

constexpr int32_t kControlTokens = 256;

// Moonshot's pattern, in PCRE2's terms: there \p{Han} and \s take in more characters, and classes do not intersect.
std::string split_pattern() {
  return fmt::format(
      R"(\p{{sc:Han}}+|{prefix}{upper}*{lower}+{contraction}|{prefix}{upper}+{lower}*{contraction}|\p{{N}}{{1,3}})"
      R"(| ?[^{space}\p{{L}}\p{{N}}]+[\r\n]*|{space}*[\r\n]+|{space}+(?![^{space}])|{space}+)",
      fmt::arg("prefix", R"([^\r\n\p{L}\p{N}]?)"), fmt::arg("upper", R"([^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])"),
      fmt::arg("lower", R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])"),
      fmt::arg("contraction", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"), fmt::arg("space", R"(\p{White_Space})"));
}

// Moonshot's tokenizer encodes long text in parts, and the ids depend on where it cuts.
template <typename Take>
void for_each_part(std::string_view text, const Take& take_part) {
  constexpr int64_t kSliceCharacters = 400'000;
  constexpr int64_t kMaxRunCharacters = 25'000;
  size_t start = 0;
  int64_t slice_characters = 0;
  int64_t run_characters = 0;
  bool run_is_space = false;
  for (size_t next = 0; next < text.size(); ++slice_characters, ++run_characters) {
    const size_t here = next;
    if (is_python_space(read_code_point(text, next)) != run_is_space) {
      run_is_space = !run_is_space;
      run_characters = 0;
    }
    if (slice_characters == kSliceCharacters || run_characters == kMaxRunCharacters) {
      take_part(text.substr(start, here - start));
      start = here;
      slice_characters %= kSliceCharacters;
      run_characters = 0;
    }
  }
  take_part(text.substr(start));
}

class KimiTokenizer final : public Tokenizer {
 public:
  KimiTokenizer(BytePairEncoder encoder, const std::map<TokenId, std::string>& named) : encoder_(std::move(encoder)) {
    for (int32_t i = 0; i < kControlTokens; ++i) {
      spellings_.push_back(fmt::format("<|reserved_token_{}|>", encoder_.size() + i));
    }
    for (const auto& [id, spelling] : named) {
      require(is_control(id), "control token {} is not among the {} ids that follow the vocabulary's {} tokens", id,
              kControlTokens, encoder_.size());
      require(!spelling.empty(), "control token {} has no spelling", id);
      spellings_[id - encoder_.size()] = spelling;
    }
    for (int32_t i = 0; i < kControlTokens; ++i) {
      const std::string& spelling = spellings_[i];
      require(controls_.add(spelling, encoder_.size() + i), "two control tokens are spelled {}",
              quoted_excerpt(spelling));
    }
  }

  int32_t vocab_size() const override { return encoder_.size() + kControlTokens; }

  void append_encoded(std::string_view text, std::vector<TokenId>& ids) const override {
    if (!is_valid_utf8(text)) return append_encoded(to_valid_utf8(text), ids);
    for_each_part(text, [&](std::string_view part) { append_part(part, ids); });
  }

  std::vector<TokenId> encode_with_controls(std::string_view text) const override {
    std::vector<TokenId> ids;
    for_each_part(to_valid_utf8(text), [&](std::string_view part) {
      while (const std::optional<SpellingTable::Match> control = controls_.search(part)) {
        append_part(part.substr(0, control->begin), ids);
        ids.push_back(control->token);
        part.remove_prefix(control->end);
      }
      append_part(part, ids);
    });
    return ids;
  }

  std::string_view bytes_of(TokenId id) const override {
    if (is_control(id)) return spellings_[id - encoder_.size()];
    return id >= 0 && id < encoder_.size() ? encoder_.bytes_of(id) : "";
  }

  bool is_control(TokenId id) const override { return id >= encoder_.size() && id < vocab_size(); }

  std::optional<TokenId> find_control(std::string_view spelling) const override { return controls_.find(spelling); }

 private:
  void append_part(std::string_view part, std::vector<TokenId>& ids) const {
    PairMerger merger;
    splitter_.split(part, [&](std::string_view piece) { encoder_.append_encoded(piece, merger, ids); });
  }

  BytePairEncoder encoder_;
  Splitter splitter_{split_pattern()};
  std::vector<std::string> spellings_;
  SpellingTable controls_;
};

}  // namespace

std::unique_ptr<Tokenizer> make_tokenizer(BytePairEncoder encoder,
                                          const std::map<TokenId, std::string>& control_spellings) {
  return std::make_unique<KimiTokenizer>(std::move(encoder), control_spellings);
}

}  // namespace moat::k3

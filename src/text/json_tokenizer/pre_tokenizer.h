#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/json_field.h"
#include "text/splitter.h"

namespace moat {

// SentencePiece's spelling of a space.
inline constexpr std::string_view kSpaceMark = "\xe2\x96\x81";

// The parts of a tokenizer.json's component: none if it is null, and the items of the member `list` if it is a
// Sequence.
std::vector<JsonField> parts_of(const JsonField& component, std::string_view list);

// A tokenizer.json's `normalizer` and `pre_tokenizer`: from the text between added tokens to the pieces that are
// merged.
class PreTokenizer {
 public:
  using TakePiece = std::function<void(std::string_view)>;

  explicit PreTokenizer(const JsonField& file);

  bool is_byte_level() const { return is_byte_level_; }

  // `text` must be valid UTF-8.
  void split(std::string_view text, bool starts_prompt, const TakePiece& take_piece) const {
    run(0, text, starts_prompt, take_piece);
  }

 private:
  enum class Prefixing { kNever, kAlways, kIfAbsent, kIfAbsentAtStart };

  // Each normalizer and pre-tokenizer does some of these, in this order.
  struct Step {
    bool composes = false;
    bool marks_spaces = false;
    Prefixing prefixing = Prefixing::kNever;
    std::string_view prefix = kSpaceMark;
    std::optional<Splitter> splitter;
  };

  static Step read_normalizer(const JsonField& field);
  Step read_pre_tokenizer(const JsonField& field);
  void run(size_t index, std::string_view text, bool starts_prompt, const TakePiece& take_piece) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace moat

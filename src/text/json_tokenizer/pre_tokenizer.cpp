#include "text/json_tokenizer/pre_tokenizer.h"

#include "base/error.h"
#include "text/unicode.h"

namespace moat {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The patterns are written for Oniguruma, whose \s is narrower than PCRE2's.
Splitter make_splitter(std::string_view pattern) {
  std::string rewritten;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view unit = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    rewritten += unit == R"(\s)" ? R"(\p{White_Space})" : unit == R"(\S)" ? R"(\P{White_Space})" : unit;
    i += unit.size() - 1;
  }
  return Splitter(rewritten);
}

std::string with_marked_spaces(std::string_view text) {
  std::string marked;
  for (const char& c : text) marked += c == ' ' ? kSpaceMark : std::string_view(&c, 1);
  return marked;
}

}  // namespace

std::vector<JsonField> parts_of(const JsonField& component, std::string_view list) {
  constexpr size_t kMaxParts = 16;
  if (!component) return {};
  if (component["type"].string() != "Sequence") return {component};
  std::vector<JsonField> parts = component[list].items();
  if (parts.size() > kMaxParts) component[list].fail(fmt::format("must hold at most {} items", kMaxParts));
  return parts;
}

PreTokenizer::PreTokenizer(const JsonField& file) {
  for (const JsonField& part : parts_of(file["normalizer"], "normalizers")) steps_.push_back(read_normalizer(part));
  for (const JsonField& part : parts_of(file["pre_tokenizer"], "pretokenizers")) {
    if (is_byte_level_) part.fail("must not follow ByteLevel");
    steps_.push_back(read_pre_tokenizer(part));
  }
}

PreTokenizer::Step PreTokenizer::read_normalizer(const JsonField& field) {
  Step step = field["type"].one_of<Step>({{"NFC", {.composes = true}},
                                          {"Prepend", {.prefixing = Prefixing::kAlways}},
                                          {"Replace", {.marks_spaces = true}}});
  if (step.prefixing == Prefixing::kAlways) field["prepend"].require_equal(kSpaceMark);
  if (step.marks_spaces) {
    field["pattern"]["String"].require_equal(" ");
    field["content"].require_equal(kSpaceMark);
  }
  return step;
}

PreTokenizer::Step PreTokenizer::read_pre_tokenizer(const JsonField& field) {
  enum class Type { kSplit, kDigits, kByteLevel, kMetaspace };
  Step step;
  switch (field["type"].one_of<Type>({{"Split", Type::kSplit},
                                      {"Digits", Type::kDigits},
                                      {"ByteLevel", Type::kByteLevel},
                                      {"Metaspace", Type::kMetaspace}})) {
    case Type::kSplit:
      field["behavior"].require_equal("Isolated");
      step.splitter = make_splitter(field["pattern"]["Regex"].string());
      break;
    case Type::kDigits:
      step.splitter = make_splitter(field["individual_digits"].boolean() ? R"(\p{N})" : R"(\p{N}+)");
      break;
    case Type::kByteLevel:
      is_byte_level_ = true;
      step.prefix = " ";
      if (field["add_prefix_space"].boolean()) step.prefixing = Prefixing::kIfAbsent;
      if (field["use_regex"].boolean_or(true)) step.splitter = make_splitter(kGpt2Pattern);
      break;
    case Type::kMetaspace:
      field["replacement"].require_equal(kSpaceMark);
      step.marks_spaces = true;
      if (field["add_prefix_space"].boolean_or(true)) step.prefixing = Prefixing::kIfAbsent;
      if (const JsonField scheme = field["prepend_scheme"]) {
        step.prefixing = scheme.one_of<Prefixing>(
            {{"always", Prefixing::kIfAbsent}, {"first", Prefixing::kIfAbsentAtStart}, {"never", Prefixing::kNever}});
      }
      if (field["split"].boolean_or(true)) step.splitter = make_splitter(fmt::format("{0}[^{0}]*", kSpaceMark));
      break;
  }
  return step;
}

void PreTokenizer::run(size_t index, std::string_view text, bool starts_prompt, const TakePiece& take_piece) const {
  if (text.empty()) return;
  if (index == steps_.size()) return take_piece(text);
  const Step& step = steps_[index];
  std::string changed;
  if (step.composes) text = changed = to_nfc(text);
  if (step.marks_spaces) text = changed = with_marked_spaces(text);
  const bool wants_prefix =
      step.prefixing == Prefixing::kIfAbsent || (step.prefixing == Prefixing::kIfAbsentAtStart && starts_prompt);
  if (step.prefixing == Prefixing::kAlways || (wants_prefix && !text.starts_with(step.prefix))) {
    text = changed = std::string(step.prefix).append(text);
  }
  if (!step.splitter) return run(index + 1, text, starts_prompt, take_piece);
  step.splitter->split(text, [&](std::string_view piece) {
    run(index + 1, piece, starts_prompt && piece.data() == text.data(), take_piece);
  });
}

}  // namespace moat

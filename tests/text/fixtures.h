#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <random>
#include <string>
#include <string_view>

#include "base/error.h"
#include "support/files.h"
#include "text/text_model.h"

namespace moat::test {

// One token for each byte, and K3's control tokens.
inline const TextModel& nano_text() {
  static const TextModel model = load_text_model(kNanoPath);
  return model;
}

// Only if k3_data() is present.
inline const TextModel& k3_text() {
  static const TextModel model = load_text_model(k3_data().value());
  return model;
}

// K3's own tokenizer where it is at hand, since its tokens span characters and end inside them.
inline const TextModel& richest_text() { return k3_data() ? k3_text() : nano_text(); }

inline std::string repeat(std::string_view text, size_t count) {
  std::string result;
  for (size_t i = 0; i < count; ++i) result += text;
  return result;
}

class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  size_t below(size_t bound) { return engine_() % bound; }

  std::string join(std::initializer_list<std::string_view> fragments, size_t max_count) {
    std::string text;
    for (size_t count = below(max_count + 1); count > 0; --count) text += fragments.begin()[below(fragments.size())];
    return text;
  }

  // Valid text that imitates markup.
  std::string hostile_text() {
    return join(
        {"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>", "[EOS]", "think", " key=\"", "\"", "&",    "&quot;",
         "&amp;",    "\\",        "\n",      "\x01",           " ",     "word",  "42",      "é",  "東京", "🚀",
         "{",        "}"},
        6);
  }

 private:
  std::mt19937 engine_;
};

template <typename Action>
std::string input_error_of(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

inline testing::AssertionResult contains(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

}  // namespace moat::test

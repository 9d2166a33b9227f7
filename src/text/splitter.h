#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace moat {

// Splits text into the pieces that a tokenizer merges, which are a regular expression's matches and what lies between.
class Splitter {
 public:
  // Throws an InputError if the pattern is malformed.
  explicit Splitter(std::string_view pattern);

  // `text` must be valid UTF-8. Throws an InputError if the pattern backtracks out of all proportion to it.
  void split(std::string_view text, const std::function<void(std::string_view)>& take_piece) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace moat

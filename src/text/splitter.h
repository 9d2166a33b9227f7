#pragma once

#include <functional>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace moat {

// Splits text into the pieces that a tokenizer merges, by a regular expression that matches at every position.
class Splitter {
 public:
  explicit Splitter(std::string_view pattern);

  // `text` must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& take_piece) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace moat

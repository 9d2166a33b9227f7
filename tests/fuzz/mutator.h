#pragma once

#include <random>
#include <string>
#include <string_view>

namespace moat::fuzz {

// Makes small changes that mostly keep JSON, YAML and templates well formed, so that they get past the syntax.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : engine_(seed) {}

  size_t below(size_t bound) { return bound == 0 ? 0 : engine_() % bound; }
  // Takes pieces from `donor`.
  std::string mutate(std::string text, std::string_view donor);

 private:
  struct Piece {
    size_t start = 0;
    size_t size = 0;
  };

  Piece any_bytes(std::string_view text);
  Piece any_word(std::string_view text);
  Piece any_number(std::string_view text);
  Piece any_value(std::string_view text);
  Piece any_member(std::string_view text);
  void change(std::string& text, std::string_view donor);

  std::mt19937_64 engine_;
};

}  // namespace moat::fuzz

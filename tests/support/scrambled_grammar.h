#pragma once

#include <vector>

#include "base/random.h"
#include "grammar/grammar.h"

namespace moat::test {

inline bool allows(TokenMask mask, TokenId token) { return mask.empty() || (mask[token / 32] >> token % 32 & 1U) != 0; }

// Forbids about a quarter of the tokens, chosen by the whole output so far, and at some places none. Token 0 is always
// allowed.
class ScrambledGrammar final : public Grammar {
 public:
  explicit ScrambledGrammar(int32_t vocab_size) : vocab_size_(vocab_size) {}
  std::unique_ptr<Matcher> start() const override { return std::make_unique<Place>(vocab_size_); }

 private:
  class Place final : public Matcher {
   public:
    explicit Place(int32_t vocab_size) : mask_(mask_words(vocab_size)) {}

    TokenMask next_mask() override {
      if (digests_.back() % 4 == 0) return {};
      for (size_t i = 0; i < mask_.size(); ++i) {
        const uint64_t bits = random_bits(digests_.back(), i);
        mask_[i] = static_cast<uint32_t>(bits | bits >> 32);
      }
      mask_[0] |= 1;
      return mask_;
    }
    bool accept(TokenId token) override {
      if (!allows(next_mask(), token)) return false;
      digests_.push_back(random_bits(~digests_.back(), token));
      return true;
    }
    void rewind(int32_t count) override { digests_.resize(digests_.size() - count); }

   private:
    std::vector<uint64_t> digests_ = {1};
    std::vector<uint32_t> mask_;
  };

  int32_t vocab_size_;
};

}  // namespace moat::test

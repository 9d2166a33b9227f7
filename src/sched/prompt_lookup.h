#pragma once

#include <span>
#include <vector>

#include "base/types.h"

namespace moat {

// Guesses that a text goes on as it did the last time that it ended this way. Every call takes the same text, which
// may have grown. Positions are chained by the pair of tokens before them, at 8 to 12 bytes a token.
class PromptLookup {
 public:
  // Indexes ahead of the first guess, so that a long prompt is not done in one go.
  void index(std::span<const TokenId> text);
  // Fills `proposals`, and `survival` with a rough chance for each. Leaves them alone if it has no guess.
  void propose(std::span<const TokenId> text, std::span<TokenId> proposals, std::span<float> survival);

 private:
  size_t bucket_of(std::span<const TokenId> text, size_t position) const;

  std::vector<int32_t> latest_;   // by bucket
  std::vector<int32_t> earlier_;  // by position: the one before it in its bucket
};

}  // namespace moat

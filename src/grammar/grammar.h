#pragma once

#include <memory>
#include <span>

#include "base/types.h"

namespace moat {

// Token t is allowed if bit t % 32 of word t / 32 is set. An empty mask allows every token.
using TokenMask = std::span<const uint32_t>;

constexpr int32_t mask_words(int32_t vocab_size) { return ceil_div(vocab_size, 32); }

// One sequence's place in a grammar, for one thread at a time.
class Matcher {
 public:
  virtual ~Matcher() = default;

  // Valid until the next call of any method.
  virtual TokenMask next_mask() = 0;
  // False, with nothing changed, if the token is not allowed.
  virtual bool accept(TokenId token) = 0;
  // Takes back the last tokens accepted.
  virtual void rewind(int32_t count) = 0;
};

// The outputs that a request may have. Any thread may call it.
class Grammar {
 public:
  virtual ~Grammar() = default;
  // The matcher must not outlive the grammar.
  virtual std::unique_ptr<Matcher> start() const = 0;
};

}  // namespace moat

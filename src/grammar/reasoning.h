#pragma once

#include <vector>

#include "grammar/grammar.h"

namespace moat {

struct Reasoning {
  int32_t vocab_size = 0;
  // As in ReplyShape.
  std::vector<TokenId> opening;
  std::vector<TokenId> ends;
  std::vector<TokenId> banned;  // until it ends
};

// Free reasoning, and then `rest` from the token that ends it.
std::shared_ptr<const Grammar> after_reasoning(Reasoning reasoning, std::shared_ptr<const Grammar> rest);

}  // namespace moat

#pragma once

#include <optional>
#include <vector>

#include "grammar/grammar.h"

namespace moat {

struct Reasoning {
  int32_t vocab_size = 0;
  // As in ReplyShape.
  std::vector<TokenId> opening;
  std::vector<TokenId> ends;
  std::vector<TokenId> banned;  // until it ends
  std::optional<int32_t> max_tokens;
};

// Free reasoning, and then `rest` from the token that ends it. If `rest` is null, anything may follow.
std::shared_ptr<const Grammar> after_reasoning(Reasoning reasoning, std::shared_ptr<const Grammar> rest);

}  // namespace moat

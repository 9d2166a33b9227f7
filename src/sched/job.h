#pragma once

#include <span>

#include "sched/prompt_lookup.h"
#include "sched/request.h"

namespace moat {

// A request and what it has been told so far: all that outlasts a preemption.
struct Job {
  RequestId id{};
  int64_t arrival = 0;  // the earlier has priority
  Request request;      // its prompt is in `tokens`, and its stop tokens are sorted
  std::vector<TokenId> tokens;
  int32_t prompt_tokens = 0;
  int32_t max_pages = 0;
  int32_t scored_rows = 0;
  int32_t cached_tokens = kNone;  // until it is first admitted
  PromptLookup lookup;
  std::unique_ptr<Matcher> matcher;  // past its output so far; null without a grammar

  int32_t length() const { return static_cast<int32_t>(tokens.size()); }
  int32_t max_length() const { return prompt_tokens + request.max_tokens; }
  bool owes_prompt_scores() const { return request.scores_prompt && scored_rows < prompt_tokens - 1; }
  // What a cached prefix may cover: not the last token, whose logits are needed, nor a row that is yet to be scored.
  std::span<const TokenId> reusable_tokens() const {
    return std::span(tokens).first(owes_prompt_scores() ? scored_rows : length() - 1);
  }
};

}  // namespace moat

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "grammar/grammar.h"
#include "ops/sampling.h"

namespace moat {

enum class RequestId : uint64_t {};

// One sequence to generate. Every API is translated into this, with its numbers already checked.
struct Request {
  std::vector<TokenId> prompt;  // not empty, and each id within the vocabulary
  // With the prompt, at most the context limit. It may be 0, to score or cache a prompt.
  int32_t max_tokens = 0;
  std::vector<TokenId> stop_tokens;
  Sampler sampler;                         // its bias_count is filled in from `biases`
  std::vector<LogitBias> biases;           // at most kMaxLogitBiases
  bool scores_prompt = false;              // needs sampler.top_logprobs
  std::string cache_salt;                  // prefixes are shared only among requests with the same one
  std::shared_ptr<const Grammar> grammar;  // optional
};

enum class FinishReason { kStopToken, kLength, kNonFinite, kEngineFailed };

// What one step added to a request.
struct Update {
  RequestId id{};
  std::vector<TokenId> tokens;            // a stop token is included, as the last
  std::vector<TokenScore> scores;         // one for each token, if asked for
  std::vector<TokenScore> prompt_scores;  // the next ones, from the prompt's second token; all precede any token
  int32_t cached_tokens = 0;              // of the prompt, when it was first admitted
  double queue_seconds = 0;               // until then
  std::optional<FinishReason> finish;     // set in its last update
};

}  // namespace moat

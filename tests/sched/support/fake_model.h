#pragma once

#include <span>

#include "base/random.h"
#include "sched/request.h"

// A model whose every output depends on all the tokens before it, through their digest.
namespace moat::fake {

// Small, so that stop tokens and repeated n-grams are common.
inline constexpr int kVocabulary = 8;

inline uint64_t take_in(uint64_t digest, TokenId token) { return random_bits(digest, token); }

inline float logprob(uint64_t digest, TokenId token) { return -random_uniform(digest, token); }

// Draws by the seed, the biases and, with penalties, the counts of prompt and output tokens.
class Drawer {
 public:
  Drawer() = default;
  Drawer(const Sampler& sampler, std::span<const LogitBias> biases, std::span<const TokenId> prompt);

  void count(TokenId output) { key_ += has_penalties_ ? scramble(output + 1) : 0; }
  TokenId draw(uint64_t digest, TokenMask mask = {}) const;

 private:
  bool has_penalties_ = false;
  uint64_t key_ = 0;
};

// All that a request is told.
struct Transcript {
  std::vector<TokenId> tokens;
  std::vector<float> logprobs;
  std::vector<float> prompt_logprobs;
  std::optional<FinishReason> finish;

  bool operator==(const Transcript&) const = default;
  bool is_start_of(const Transcript& whole) const;
};

// The ground truth: the request alone, a token at a time, with no cache.
Transcript replay(const Request& request);

std::vector<TokenId> random_tokens(uint64_t seed, int32_t count);

}  // namespace moat::fake

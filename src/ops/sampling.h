#pragma once

#include "ops/batch.h"

// From logits to tokens: adjust_logits, mask_logits, find_cutoffs, draw; and score, on the model's own logits.
// The vocabulary may have any size, and rows of logits are aligned to 16 bytes.
namespace moat {

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 1024;

// A slot's settings.
struct Sampler {
  uint64_t seed = 0;
  float temperature = 1;  // 0 is greedy; otherwise at least 1e-5
  int32_t top_k = 0;      // 0 for no limit; otherwise below the vocabulary's size
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  int32_t bias_count = 0;
  int32_t top_logprobs = kNone;  // kNone if the request wants no log-probabilities

  MOAT_HOST_DEVICE bool is_greedy() const { return temperature == 0 || top_k == 1; }
  MOAT_HOST_DEVICE bool has_penalties() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
};

// A slot's biases name distinct tokens.
struct LogitBias {
  TokenId token = 0;
  float value = 0;
  int32_t banned_before = 0;  // rows at earlier positions get minus infinity instead
};

// A token's count is how often it was output, with this bit set if it is in the prompt.
inline constexpr uint32_t kInPrompt = 1U << 31;

// Ties each row of logits to its request. Ops skip those that belong to padding, and write nothing for them.
struct LogitRows {
  const int32_t* batch_rows = nullptr;  // for each row of logits, an index into `rows`
  const Row* rows = nullptr;
  const Sampler* samplers = nullptr;  // by slot

  MOAT_HOST_DEVICE const Row& row(int32_t logit_row) const { return rows[batch_rows[logit_row]]; }
};

// In order: a logit that is not finite becomes NaN; the bias is added; a token that is in the prompt or the output has
// a positive logit divided by the repetition penalty and a negative one multiplied; then frequency_penalty * count, and
// presence_penalty if count > 0, are taken off. A row's proposals count as output.
struct AdjustLogitsArgs {
  LogitRows rows;
  Matrix<const float> logits;
  const TokenId* tokens = nullptr;  // the batch's: row r's proposals are the last Row::proposals up to tokens[r]
  Matrix<const uint32_t> counts;    // [slot, token]; valid only for slots with penalties
  Matrix<const LogitBias> biases;   // [slot, index]
  Matrix<float> out;
};

// Token t is bit t % 32 of word t / 32 of a mask. Where that is clear, a logit becomes minus infinity, unless it is
// NaN.
struct MaskLogitsArgs {
  const int32_t* mask_of_row = nullptr;  // for each row of logits, a row of `masks`, or kNone to leave it alone
  Matrix<const uint32_t> masks;
  Matrix<float> logits;
};

// The filtered distribution is exp((logit - max_logit) / temperature) / mass over logits of at least `min_logit`.
struct Cutoff {
  float min_logit = 0;
  float max_logit = 0;
  float mass = 0;
};

// After temperature: keeps the top k; of their renormalised mass, the fewest most likely tokens that reach top_p; and
// of those, the ones at least min_p times as likely as the best. Tokens that tie with a kept one are kept too.
// `min_logit` is any value that parts the kept from the rest. Greedy rows keep the best and have a mass of 1.
// The result must be the same bits on every run, since each rank works it out for itself.
struct FindCutoffsArgs {
  LogitRows rows;
  Matrix<const float> logits;
  Cutoff* cutoffs = nullptr;
};

// The kept token with the largest (logit - the row's maximum) / temperature + gumbel_noise(noise_key(seed, position)),
// up to rounding, or if greedy the largest logit; the lower id on a tie. kNone if a logit is NaN or none is finite.
struct DrawArgs {
  LogitRows rows;
  Matrix<const float> logits;
  const Cutoff* cutoffs = nullptr;  // null keeps every token
  Matrix<TokenId> tokens;           // one column
};

struct TokenScore {
  float logprob = 0;
  TokenId top_tokens[kMaxTopLogprobs] = {};  // the first `top_logprobs`: best first, the lower id on a tie
  float top_logprobs[kMaxTopLogprobs] = {};
};

// Log-probabilities, for the rows that want them. A token of kNone scores NaN.
struct ScoreArgs {
  LogitRows rows;
  Matrix<const float> logits;
  const TokenId* tokens = nullptr;  // one for each row of logits
  TokenScore* scores = nullptr;
};

}  // namespace moat

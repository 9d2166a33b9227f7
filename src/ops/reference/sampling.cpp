#include <algorithm>
#include <limits>
#include <numeric>

#include "base/random.h"
#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Logits = std::span<const float>;

Logits logits_of(Matrix<const float> logits, int32_t index) {
  return {logits.row(index), static_cast<size_t>(logits.cols)};
}

// Best first, the lower id on a tie, and NaN last.
std::vector<TokenId> ranked(Logits logits) {
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto merit = [&](TokenId token) { return std::isnan(logits[token]) ? -kInfinity : logits[token]; };
  std::ranges::sort(order, [&](TokenId a, TokenId b) { return merit(a) != merit(b) ? merit(a) > merit(b) : a < b; });
  return order;
}

double tempered(float logit, float max_logit, float temperature) {
  return logit == max_logit ? 0 : (double{logit} - max_logit) / temperature;
}

void penalize(const AdjustLogitsArgs& args, int32_t index, const Sampler& sampler) {
  const Row& row = args.rows.row(index);
  std::vector<uint32_t> counts(args.counts.row(row.slot), args.counts.row(row.slot) + args.logits.cols);
  for (int32_t i = 0; i < row.proposals; ++i) ++counts[args.tokens[args.rows.batch_rows[index] - i]];
  for (TokenId token = 0; token < args.logits.cols; ++token) {
    if (counts[token] == 0) continue;
    float& logit = args.out.at(index, token);
    logit = logit > 0 ? logit / sampler.repetition_penalty : logit * sampler.repetition_penalty;
    const uint32_t outputs = counts[token] & ~kInPrompt;
    if (outputs > 0) logit = logit - sampler.frequency_penalty * static_cast<float>(outputs) - sampler.presence_penalty;
  }
}

Cutoff find_cutoff(Logits logits, const Sampler& sampler) {
  const std::vector<TokenId> order = ranked(logits);
  const float best = logits[order[0]];
  if (sampler.is_greedy()) return {best, best, 1};

  const auto weight = [&](size_t rank) { return std::exp(tempered(logits[order[rank]], best, sampler.temperature)); };
  const auto with_ties = [&](size_t kept) {
    while (kept < order.size() && logits[order[kept]] == logits[order[kept - 1]]) ++kept;
    return kept;
  };
  Vector mass_of_first = {0};
  for (size_t rank = 0; rank < order.size(); ++rank) mass_of_first.push_back(mass_of_first.back() + weight(rank));

  size_t kept = sampler.top_k > 0 ? with_ties(std::min<size_t>(sampler.top_k, order.size())) : order.size();
  if (sampler.top_p < 1) {
    const double wanted = sampler.top_p * mass_of_first[kept];
    while (kept > 1 && mass_of_first[kept - 1] >= wanted) --kept;
    kept = with_ties(kept);
  }
  while (kept > 1 && weight(kept - 1) < sampler.min_p) --kept;
  return {logits[order[kept - 1]], best, static_cast<float>(mass_of_first[kept])};
}

TokenId draw_token(Logits logits, float min_logit, const Sampler& sampler, int32_t position) {
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) return kNone;
  if (std::ranges::none_of(logits, [](float logit) { return std::isfinite(logit); })) return kNone;
  const auto best = std::ranges::max_element(logits);
  if (sampler.is_greedy()) return static_cast<TokenId>(best - logits.begin());

  const uint64_t key = noise_key(sampler.seed, position);
  TokenId winner = kNone;
  double winning_score = -kInfinity;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < min_logit) continue;
    const double score = tempered(logits[token], *best, sampler.temperature) + gumbel_noise(key, token);
    if (score > winning_score) {
      winner = token;
      winning_score = score;
    }
  }
  return winner;
}

}  // namespace

void adjust_logits(const AdjustLogitsArgs& args) {
  for (int32_t index = 0; index < args.logits.rows; ++index) {
    const Row& row = args.rows.row(index);
    if (row.slot == kNone) continue;
    const Sampler& sampler = args.rows.samplers[row.slot];
    std::ranges::transform(logits_of(args.logits, index), args.out.row(index),
                           [](float logit) { return std::isfinite(logit) ? logit : kNan; });
    for (int32_t i = 0; i < sampler.bias_count; ++i) {
      const LogitBias& bias = args.biases.at(row.slot, i);
      args.out.at(index, bias.token) += row.position < bias.banned_before ? -kInfinity : bias.value;
    }
    if (sampler.has_penalties()) penalize(args, index, sampler);
  }
}

void mask_logits(const MaskLogitsArgs& args) {
  for (int32_t index = 0; index < args.logits.rows; ++index) {
    if (args.mask_of_row[index] == kNone) continue;
    const uint32_t* mask = args.masks.row(args.mask_of_row[index]);
    for (TokenId token = 0; token < args.logits.cols; ++token) {
      float& logit = args.logits.at(index, token);
      if ((mask[token / 32] >> token % 32 & 1U) == 0 && !std::isnan(logit)) logit = -kInfinity;
    }
  }
}

void find_cutoffs(const FindCutoffsArgs& args) {
  for (int32_t index = 0; index < args.logits.rows; ++index) {
    const int32_t slot = args.rows.row(index).slot;
    if (slot != kNone) args.cutoffs[index] = find_cutoff(logits_of(args.logits, index), args.rows.samplers[slot]);
  }
}

void draw(const DrawArgs& args) {
  for (int32_t index = 0; index < args.logits.rows; ++index) {
    const Row& row = args.rows.row(index);
    if (row.slot == kNone) continue;
    const float min_logit = args.cutoffs != nullptr ? args.cutoffs[index].min_logit : -kInfinity;
    args.tokens.at(index, 0) =
        draw_token(logits_of(args.logits, index), min_logit, args.rows.samplers[row.slot], row.position);
  }
}

void score(const ScoreArgs& args) {
  for (int32_t index = 0; index < args.logits.rows; ++index) {
    const int32_t slot = args.rows.row(index).slot;
    if (slot == kNone || args.rows.samplers[slot].top_logprobs == kNone) continue;
    const Logits logits = logits_of(args.logits, index);
    Vector shares = widen(logits.data(), args.logits.cols);
    const double log_sum_exp = softmax(shares);
    const auto logprob = [&](TokenId token) {
      return token == kNone ? kNan : static_cast<float>(logits[token] - log_sum_exp);
    };
    TokenScore& score = args.scores[index];
    score.logprob = logprob(args.tokens[index]);
    const std::vector<TokenId> order = ranked(logits);
    for (int32_t rank = 0; rank < args.rows.samplers[slot].top_logprobs; ++rank) {
      score.top_tokens[rank] = rank < args.logits.cols ? order[rank] : kNone;
      score.top_logprobs[rank] = logprob(score.top_tokens[rank]);
    }
  }
}

}  // namespace moat::reference

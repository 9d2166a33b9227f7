#include "sched/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace moat {
namespace {

// Variances of logarithms: of the error that all terms share, of each term's own, and of a measurement.
constexpr double kSharedVariance = 0.5;
constexpr double kTermVariance = 0.25;
constexpr double kNoiseVariance = 0.05 * 0.05;
// The share of its certainty that the filter gives up at each step, so that it follows a changing load.
constexpr double kDrift = 1e-4;
// A step that captured a graph or lost its core must not count for more than this many standard deviations.
constexpr double kMaxSurprise = 3;
constexpr double kMaxFactor = 1e3;

double prior_covariance(int i, int j) { return kSharedVariance + (i == j ? kTermVariance : 0); }

double sum(const auto& vector) { return std::accumulate(vector.begin(), vector.end(), 0.0); }

double dot(const auto& a, const auto& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

}  // namespace

StepLoad StepLoad::with_chunk(int32_t context, int32_t rows) const {
  StepLoad load = *this;
  load.prefill_rows += rows;
  load.prefill_pairs += rows * (context + rows / 2.0);
  load.chunk_tokens += rows > 0 ? context : 0;
  return load;
}

CostModel::CostModel(const StepCost& cost) : cost_(cost) {
  factors_.fill(1);
  for (int i = 0; i < kTerms; ++i) {
    for (int j = 0; j < kTerms; ++j) covariance_[i][j] = prior_covariance(i, j);
  }
}

CostModel::Estimate CostModel::estimate(const StepLoad& load) const {
  const Vector terms = term_seconds(load);
  const double seconds = sum(terms);
  return {seconds, terms[kPrefillRows] + terms[kPrefillPairs],
          std::sqrt(dot(terms, times_covariance(terms))) / seconds};
}

double CostModel::overhead_seconds() const {
  return cost_.fixed_seconds * factors_[kPrefillFixed] + cost_.all_experts_seconds * factors_[kExperts];
}

void CostModel::observe(const StepLoad& load, double seconds) {
  if (!std::isfinite(seconds) || seconds <= 0) return;
  // Each term's share of the time is the slope of the time's logarithm in that of the term's factor.
  Vector shares = term_seconds(load);
  const double expected = sum(shares);
  for (double& share : shares) share /= expected;

  const Vector pull = times_covariance(shares);
  const double variance = dot(shares, pull) + kNoiseVariance;
  const double limit = kMaxSurprise * std::sqrt(variance);
  const double surprise = std::clamp(std::log(seconds / expected), -limit, limit);
  for (int i = 0; i < kTerms; ++i) {
    factors_[i] = std::clamp(factors_[i] * std::exp(pull[i] / variance * surprise), 1 / kMaxFactor, kMaxFactor);
    for (int j = 0; j < kTerms; ++j) {
      covariance_[i][j] = std::lerp(covariance_[i][j] - pull[i] * pull[j] / variance, prior_covariance(i, j), kDrift);
    }
  }
}

CostModel::Vector CostModel::term_seconds(const StepLoad& load) const {
  const int32_t stepping_rows = load.sequences + load.proposals;
  const auto cached_tokens = static_cast<double>(load.cached_tokens);
  const double untouched_experts = std::pow(1 - cost_.chosen_expert_share, stepping_rows + load.prefill_rows);
  Vector terms = {};
  terms[load.prefill_rows > 0 ? kPrefillFixed : kFixed] = cost_.fixed_seconds;
  terms[kExperts] = cost_.all_experts_seconds * (1 - untouched_experts);
  terms[kSteppingRows] = cost_.row_seconds * stepping_rows;
  terms[kSequences] = cost_.sequence_seconds * load.sequences;
  terms[kCachedTokens] = cost_.cached_token_seconds * cached_tokens;
  terms[kVerifyPairs] = cost_.verify_pair_seconds * load.proposals * cached_tokens / std::max(load.sequences, 1);
  if (load.runs_draft) {
    terms[kDraft] = cost_.draft_fixed_seconds + cost_.draft_sequence_seconds * load.sequences +
                    cost_.draft_cached_token_seconds * cached_tokens;
  }
  terms[kPrefillRows] = cost_.row_seconds * load.prefill_rows;
  terms[kPrefillPairs] = cost_.prefill_pair_seconds * load.prefill_pairs +
                         cost_.chunk_token_seconds * static_cast<double>(load.chunk_tokens);
  for (int i = 0; i < kTerms; ++i) terms[i] *= factors_[i];
  return terms;
}

CostModel::Vector CostModel::times_covariance(const Vector& vector) const {
  Vector product;
  for (int i = 0; i < kTerms; ++i) product[i] = dot(covariance_[i], vector);
  return product;
}

}  // namespace moat

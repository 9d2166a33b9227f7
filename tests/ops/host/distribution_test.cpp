#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "backend/cpu/backend.h"

// Sampling and speculation, through the real ops, on a model whose logits depend only on the token before.
namespace moat::test {
namespace {

constexpr int32_t kVocabulary = 12;

using Tokens = std::vector<TokenId>;
using Chances = std::vector<double>;
using Model = std::vector<float>;  // [token before][token]

Model perturbed(Model model, float deviation, std::mt19937& random) {
  for (float& logit : model) logit += std::normal_distribution<float>(0, deviation)(random);
  return model;
}

Model random_model(std::mt19937& random) { return perturbed(Model(kVocabulary * kVocabulary), 1.3F, random); }

// The bits of `filters` turn on top_k, top_p and min_p.
Sampler random_sampler(int filters, std::mt19937& random) {
  const auto between = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  Sampler sampler{.temperature = between(0.6F, 2)};
  if ((filters & 1) != 0) sampler.top_k = static_cast<int32_t>(between(2, kVocabulary));
  if ((filters & 2) != 0) sampler.top_p = between(0.5F, 0.95F);
  if ((filters & 4) != 0) sampler.min_p = between(0.02F, 0.3F);
  return sampler;
}

// As textbooks give it: sort, cut and divide.
Chances filtered(const Model& model, TokenId before, const Sampler& sampler) {
  Chances weights(kVocabulary);
  for (TokenId token = 0; token < kVocabulary; ++token) {
    weights[token] = std::exp(double{model[before * kVocabulary + token]} / sampler.temperature);
  }
  Chances sorted = weights;
  std::ranges::sort(sorted, std::greater());
  if (sampler.top_k > 0) sorted.resize(sampler.top_k);
  const auto total = [](const Chances& values) { return std::accumulate(values.begin(), values.end(), 0.0); };
  const double wanted = sampler.top_p * total(sorted);
  while (total(sorted) - sorted.back() >= wanted || sorted.back() < sampler.min_p * sorted.front()) sorted.pop_back();
  for (double& weight : weights) weight = weight >= sorted.back() ? weight / total(sorted) : 0;
  return weights;
}

// Each outcome's count must be within five deviations, and one with no chance must never come.
void expect_distribution(const Tokens& outcomes, const Chances& chances) {
  std::vector<int> counts(chances.size());
  for (const TokenId outcome : outcomes) ++counts.at(outcome);
  for (size_t i = 0; i < chances.size(); ++i) {
    const double mean = chances[i] * static_cast<double>(outcomes.size());
    EXPECT_NEAR(counts[i], mean, chances[i] > 0 ? 5 * std::sqrt(mean * (1 - chances[i])) + 2 : 0) << "outcome " << i;
  }
}

// Decodes many sequences at once, each with its own seed, from token 0.
class Decoder {
 public:
  Decoder(const Model& target, const Model& draft, const Sampler& sampler, int32_t count)
      : target_(target),
        draft_(draft),
        count_(count),
        samplers_(count, sampler),
        progress_(count),
        counts_(static_cast<size_t>(count) * kVocabulary),
        outputs_(count) {
    for (int32_t slot = 0; slot < count; ++slot) samplers_[slot].seed = slot;
  }

  // Returns how many proposals were accepted.
  int step(int32_t proposals) {
    const int32_t width = proposals + 1;
    std::vector<Sequence> sequences(count_);
    for (int32_t slot = 0; slot < count_; ++slot) {
      sequences[slot] = {.slot = slot, .first_row = slot * width, .rows = width, .emits = 1};
    }
    tokens_.assign(static_cast<size_t>(count_) * width, 0);
    rows_.resize(tokens_.size());
    const std::vector<int32_t> pages(8);
    ops().begin_step({sequences.data(),
                      count_,
                      count_,
                      progress_.data(),
                      {pages.data(), count_, 8, 0},
                      tokens_.data(),
                      rows_.data(),
                      count_ * width});
    for (int32_t j = 0; j < proposals; ++j) {
      const Tokens proposed = sample(draft_, j, width);
      for (int32_t slot = 0; slot < count_; ++slot) tokens_[slot * width + j + 1] = proposed[slot];
    }
    const Tokens draws = sample(target_, 0, 1);
    std::vector<Outcome> outcomes(count_);
    ops().finish_step({sequences.data(), count_, count_, 0, tokens_.data(), draws.data(), samplers_.data(), nullptr,
                       progress_.data(), counts(), outcomes.data()});
    int accepted = 0;
    for (int32_t slot = 0; slot < count_; ++slot) {
      outputs_[slot].insert(outputs_[slot].end(), outcomes[slot].tokens,
                            outcomes[slot].tokens + outcomes[slot].token_count);
      accepted += outcomes[slot].token_count - 1;
    }
    return accepted;
  }

  const std::vector<Tokens>& outputs() const { return outputs_; }

 private:
  Ops& ops() const { return *backend_.ops; }
  Matrix<uint32_t> counts() { return dense_matrix(counts_.data(), count_, kVocabulary); }

  Tokens sample(const Model& model, int32_t first_row, int32_t row_step) {
    std::vector<int32_t> batch_rows;
    std::vector<float> values;
    for (int32_t row = first_row; row < std::ssize(rows_); row += row_step) {
      batch_rows.push_back(row);
      values.insert(values.end(), &model[tokens_[row] * kVocabulary], &model[tokens_[row] * kVocabulary] + kVocabulary);
    }
    const auto count = static_cast<int32_t>(batch_rows.size());
    const LogitRows rows{batch_rows.data(), rows_.data(), samplers_.data()};
    std::vector<float> adjusted(values.size());
    const Matrix<float> logits = dense_matrix(adjusted.data(), count, kVocabulary);
    std::vector<Cutoff> cutoffs(count);
    Tokens draws(count);
    ops().adjust_logits({rows, dense_matrix(values.data(), count, kVocabulary), tokens_.data(), counts(), {}, logits});
    ops().find_cutoffs({rows, logits, cutoffs.data()});
    ops().draw({rows, logits, cutoffs.data(), dense_matrix(draws.data(), count, 1)});
    return draws;
  }

  Backend backend_ = make_cpu_backend(1);
  const Model& target_;
  const Model& draft_;
  int32_t count_;
  std::vector<Sampler> samplers_;
  std::vector<SlotProgress> progress_;
  std::vector<uint32_t> counts_;
  std::vector<Tokens> outputs_;
  Tokens tokens_;
  std::vector<Row> rows_;
};

class EachFilter : public testing::TestWithParam<int> {
 protected:
  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  Model target_ = random_model(random_);
  Model draft_ = perturbed(target_, 0.7F, random_);
  Sampler sampler_ = random_sampler(GetParam(), random_);
};

TEST_P(EachFilter, DrawsHaveTheFilteredDistribution) {
  Decoder decoder(target_, draft_, sampler_, 10'000);
  decoder.step(0);
  Tokens firsts;
  for (const Tokens& output : decoder.outputs()) firsts.push_back(output.at(0));
  expect_distribution(firsts, filtered(target_, 0, sampler_));
}

// Pairs also show whether the noise of one position depends on that of the last.
TEST_P(EachFilter, SpeculationOutputsTheTargetsDistribution) {
  Decoder decoder(target_, draft_, sampler_, 4'000);
  EXPECT_GT(decoder.step(1), 0);
  decoder.step(0);
  Tokens pairs;
  for (const Tokens& output : decoder.outputs()) pairs.push_back(output.at(0) * kVocabulary + output.at(1));
  Chances chances;
  for (TokenId first = 0; first < kVocabulary; ++first) {
    const double chance = filtered(target_, 0, sampler_)[first];
    for (const double second : filtered(target_, first, sampler_)) chances.push_back(chance * second);
  }
  expect_distribution(pairs, chances);
}

TEST_P(EachFilter, SpeculationGivesTheTokensOfPlainDecodingUnderPenaltiesAndAnyWidths) {
  constexpr int kTokens = 12;
  constexpr int32_t kSequences = 20;
  if (GetParam() % 5 == 4) sampler_.temperature = 0;
  if (GetParam() % 3 != 0) sampler_.frequency_penalty = GetParam() % 3 == 1 ? 2 : -2;
  if (GetParam() >= 8) sampler_.repetition_penalty = 1.4F;
  Decoder plain(target_, draft_, sampler_, kSequences);
  Decoder speculative(target_, draft_, sampler_, kSequences);
  int accepted = 0;
  for (int i = 0; i < kTokens; ++i) {
    plain.step(0);
    accepted += speculative.step(static_cast<int32_t>(random_() % 8));
  }
  EXPECT_GT(accepted, 0);
  std::vector<Tokens> outputs = speculative.outputs();
  for (Tokens& output : outputs) output.resize(kTokens);
  EXPECT_EQ(outputs, plain.outputs());
}

INSTANTIATE_TEST_SUITE_P(Sampling, EachFilter, testing::Range(0, 16));

}  // namespace
}  // namespace moat::test

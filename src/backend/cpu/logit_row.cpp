#include "backend/cpu/logit_row.h"

#include <bit>
#include <limits>
#include <numeric>

#include "base/random.h"

namespace moat::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

// At this temperature every weight is 1, so that mass is a count.
constexpr float kCounting = INFINITY;

constexpr int32_t kMaxHeapTokens = 128;

// Orders as the floats do, with one zero.
uint32_t key_of(float logit) {
  const auto bits = moat::bit_cast<uint32_t>(logit + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

float logit_of(uint32_t key) { return moat::bit_cast<float>(key >> 31 != 0 ? key & ~(1U << 31) : ~key); }

float least_float_from(double bound) {
  if (bound <= kLowest) return kLowest;
  const auto rounded = static_cast<float>(bound);
  return rounded < bound ? std::nextafter(rounded, INFINITY) : rounded;
}

}  // namespace

// Calls visit(logits, their weights, the weights' sum) for the logits from
// `low` to `high`, some at a time.
template <typename Visit>
void LogitRow::visit_between(float low, float high, float temperature, const Visit& visit) const {
  constexpr size_t kPart = 1024;
  float found[kPart + kSpareFloats];
  float weights[kPart + kSpareFloats];
  if (temperature == kCounting) std::ranges::fill(weights, 1.0F);
  for (size_t first = 0; first < logits_.size(); first += kPart) {
    const Logits part = logits_.subspan(first, std::min(kPart, logits_.size() - first));
    const Logits inside(found, kernels_.copy_between(part, low, high, found));
    visit(inside, weights,
          temperature == kCounting ? static_cast<float>(inside.size())
                                   : kernels_.weigh(inside, {max_logit_, 1 / temperature}, weights));
  }
}

double LogitRow::mass_from(float min_logit, float temperature) const {
  double mass = 0;
  visit_between(min_logit, max_logit_, temperature,
                [&](Logits /*logits*/, const float* /*weights*/, float sum) { mass += sum; });
  return mass;
}

// The largest logit whose mass, with that of all above it, reaches `wanted`, or
// else the least that has any from `floor` up. Each pass shares the range that
// holds it among buckets, and keeps one.
float LogitRow::select(float floor, double wanted, float temperature) const {
  constexpr uint32_t kBuckets = 2048;
  uint32_t low = key_of(floor);
  uint32_t high = key_of(max_logit_);
  while (low < high) {
    const int shift = std::bit_width((high - low) / kBuckets);
    double masses[kBuckets] = {};
    visit_between(logit_of(low), logit_of(high), temperature, [&](Logits logits, const float* weights, float /*sum*/) {
      for (size_t i = 0; i < logits.size(); ++i) {
        // A bound of minus zero lets plus zero in.
        const uint32_t key = key_of(logits[i]);
        if (key <= high) masses[(key - low) >> shift] += weights[i];
      }
    });
    uint32_t bucket = (high - low) >> shift;
    const auto lowest =
        static_cast<uint32_t>(std::find_if(masses, masses + bucket, [](double mass) { return mass > 0; }) - masses);
    while (bucket > lowest && masses[bucket] < wanted) wanted -= masses[bucket--];
    low += bucket << shift;
    high = low + std::min(high - low, (1U << shift) - 1);
  }
  return logit_of(low);
}

// Best first, the lower id on a tie. A heap keeps the best so far, and few
// tokens beat its worst.
void LogitRow::find_best(std::span<TokenId> best) const {
  const auto is_better = [&](TokenId a, TokenId b) {
    return logits_[a] != logits_[b] ? logits_[a] > logits_[b] : a < b;
  };
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, is_better);
  for (size_t token = best.size();; ++token) {
    token += kernels_.first_at_least(logits_.subspan(token), std::nextafter(logits_[best.front()], INFINITY));
    if (token == logits_.size()) break;
    std::ranges::pop_heap(best, is_better);
    best.back() = static_cast<TokenId>(token);
    std::ranges::push_heap(best, is_better);
  }
  std::ranges::sort_heap(best, is_better);
}

float LogitRow::kth_largest(int32_t k) const {
  if (k > kMaxHeapTokens) return select(kLowest, k, kCounting);
  TokenId best[kMaxHeapTokens];
  find_best(std::span(best, k));
  return std::max(logits_[best[k - 1]], kLowest);
}

Cutoff LogitRow::find_cutoff(const Sampler& sampler) const {
  if (sampler.is_greedy()) return {max_logit_, max_logit_, 1};
  const float temperature = sampler.temperature;
  const auto logit_weighing = [&](double weight) {
    return least_float_from(max_logit_ + temperature * std::log(weight));
  };

  float min_logit = sampler.top_k > 0 && sampler.top_k < std::ssize(logits_) ? kth_largest(sampler.top_k) : kLowest;
  if (sampler.top_p < 1) {
    const double mass = mass_from(min_logit, temperature);
    // Tokens lighter than this weigh less, all together, than what top_p leaves
    // out.
    const float floor = logit_weighing((1.0 - sampler.top_p) * mass / static_cast<double>(2 * logits_.size()));
    min_logit = select(std::max(min_logit, floor), std::max(sampler.top_p * mass, 1e-30), temperature);
  }
  if (sampler.min_p > 0) min_logit = std::max(min_logit, logit_weighing(sampler.min_p));
  return {min_logit, max_logit_, static_cast<float>(mass_from(min_logit, temperature))};
}

// Gumbel noise is at most -log(uniform), so only a token with uniform < weight
// * exp(-best score) can win, and few need their logarithms.
TokenId LogitRow::draw(const Sampler& sampler, int32_t position, float min_logit) const {
  if (sampler.is_greedy()) return kernels_.first_at_least(logits_, max_logit_);
  constexpr double kRoundingMargin = 1e-3;
  const uint64_t key = noise_key(sampler.seed, position);
  const Tempering tempering{max_logit_, 1 / sampler.temperature};
  TokenId winner = kNone;
  double best_score = kMinGumbelNoise - 1;
  for (TokenId token = 0;; ++token) {
    token = kernels_.first_lucky(logits_, token, std::max(min_logit, kLowest), tempering, key,
                                 static_cast<float>(std::exp(kRoundingMargin - best_score)));
    if (token == std::ssize(logits_)) return winner;
    const double score = (double{logits_[token]} - max_logit_) / sampler.temperature + gumbel_noise(key, token);
    if (score > best_score) {
      winner = token;
      best_score = score;
    }
  }
}

void LogitRow::score(TokenId token, int32_t top_count, TokenScore& out) const {
  const double log_sum_exp = max_logit_ + std::log(mass_from(kLowest, 1));
  const auto logprob = [&](TokenId id) { return id == kNone ? NAN : static_cast<float>(logits_[id] - log_sum_exp); };
  out.logprob = logprob(token);
  if (top_count == 0) return;
  std::fill_n(out.top_tokens, top_count, kNone);
  find_best(std::span(out.top_tokens, std::min<size_t>(top_count, logits_.size())));
  std::transform(out.top_tokens, out.top_tokens + top_count, out.top_logprobs, logprob);
}

}  // namespace moat::cpu

#include "sched/prompt_lookup.h"

#include <algorithm>
#include <bit>

#include "base/random.h"

namespace moat {
namespace {

constexpr int kMinMatchTokens = 2;
// These bound the time of a guess, whatever the text.
constexpr int kMaxMatchTokens = 16;
constexpr int kMaxCandidates = 8;

// How many tokens before `position` equal those that end the text.
int match_length(std::span<const TokenId> text, int32_t position) {
  const int limit = std::min(position, kMaxMatchTokens);
  int length = 0;
  while (length < limit && text[position - 1 - length] == text[text.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

void PromptLookup::index(std::span<const TokenId> text) {
  if (text.size() > latest_.size()) {
    latest_.assign(std::bit_ceil(text.size()), kNone);
    earlier_.assign(kMinMatchTokens, kNone);
  }
  for (size_t position = earlier_.size(); position < text.size(); ++position) {
    int32_t& latest = latest_[bucket_of(text, position)];
    earlier_.push_back(latest);
    latest = static_cast<int32_t>(position);
  }
}

void PromptLookup::propose(std::span<const TokenId> text, std::span<TokenId> proposals, std::span<float> survival) {
  if (text.size() <= kMinMatchTokens) return;
  index(text);
  int32_t source = kNone;
  int length = kMinMatchTokens - 1;
  int32_t candidate = latest_[bucket_of(text, text.size())];
  for (int tried = 0; candidate != kNone && tried < kMaxCandidates && length < kMaxMatchTokens; ++tried) {
    if (const int matched = match_length(text, candidate); matched > length) {
      length = matched;
      source = candidate;
    }
    candidate = earlier_[candidate];
  }
  if (source == kNone) return;

  // A copy that reaches the end of the text repeats itself. The longer a match, the likelier it is to go on.
  const std::span<const TokenId> period = text.subspan(source);
  float chance = 1;
  for (size_t j = 0; j < proposals.size(); ++j, ++length) {
    proposals[j] = period[j % period.size()];
    chance *= static_cast<float>(length) / static_cast<float>(length + 2);
    survival[j] = chance;
  }
}

size_t PromptLookup::bucket_of(std::span<const TokenId> text, size_t position) const {
  return random_bits(text[position - 2], text[position - 1]) & (latest_.size() - 1);
}

}  // namespace moat

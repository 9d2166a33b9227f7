#include "sched/step_masks.h"

#include <algorithm>

namespace moat {
namespace {

// Neighbours often have the same mask, as in reasoning or within a string, and then share it.
int32_t store(TokenMask mask, std::vector<uint32_t>& words) {
  if (mask.empty()) return kNone;
  if (words.empty() || !std::equal(mask.begin(), mask.end(), words.end() - std::ssize(mask))) {
    words.insert(words.end(), mask.begin(), mask.end());
  }
  return static_cast<int32_t>(words.size() / mask.size()) - 1;
}

}  // namespace

void add_masks(Matcher& matcher, std::span<const TokenId> proposals, int32_t first_draw, StepMasks& masks) {
  int32_t accepted = 0;
  while (true) {
    masks.mask_of_draw[first_draw + accepted] = store(matcher.next_mask(), masks.words);
    if (accepted == std::ssize(proposals) || !matcher.accept(proposals[accepted])) break;
    ++accepted;
  }
  matcher.rewind(accepted);
}

}  // namespace moat

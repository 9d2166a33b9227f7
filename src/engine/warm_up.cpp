#include "engine/warm_up.h"

#include <algorithm>
#include <numeric>

namespace moat {

void warm_up(Executor& executor, const Capacity& capacity) {
  const auto run = [&](const StepPlan& plan) {
    executor.submit(plan);
    executor.poll(/*wait=*/true);
  };
  int32_t context = 0;
  for (int32_t rows = std::min(capacity.max_prefill_rows, capacity.max_context); rows > 0; rows /= 4) {
    StepPlan prefill{.sequences = {{SequenceKind::kPrefill, {.slot = 0, .rows = rows, .state = 0}}}, .setups = {{}}};
    for (int32_t page = 0; page <= rows / kPageTokens; ++page) prefill.pages.push_back({0, page, page});
    prefill.tokens.resize(rows);
    std::iota(prefill.tokens.begin(), prefill.tokens.end(), 0);  // one past the vocabulary embeds as zeros
    run(prefill);
    context = rows;
  }
  run({.sequences = {{SequenceKind::kDecode, {.slot = 0, .rows = 1, .context = context, .state = 0}}},
       .stepping_rows = 1});
}

}  // namespace moat

#include "ops/probe/gqa.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> gqa_cases(Scale scale) {
  if (scale == Scale::kTiny) {
    return {
        gqa_store_case({3, 1, 64, {.sequences = {{0, 1}, {62, 4}}, .padding = 2}}, false),
        gqa_store_case({2, 2, 128, {.sequences = {{63, 2}}, .far = true}}, true),
        gqa_store_case({0, 2, 64, uniform_batch(1, 5, 3)}, true),
        gqa_attend_case({1, 1, 64, uniform_batch(1, 0)}),
        gqa_attend_case({6, 2, 64, {.sequences = {{0, 1}, {62, 3}, {63, 1}}, .padding = 2}}),
        gqa_attend_case({2, 1, 128, {.sequences = {{60, 7}, {0, 2}}, .far = true}}, false),
        gqa_attend_case({2, 2, 64, {.sequences = {{30, 40}}, .first_row = 3}}),
        // Prefill chunks, which follow the stepping rows. Three heads a group do not fill a tile of queries evenly.
        gqa_attend_case({3, 1, 64, {.sequences = {{0, 2}, {50, 23}}, .first_row = 2}}),
        gqa_attend_case({4, 2, 128, {.sequences = {{64, 1}, {0, 34}}, .first_row = 1}}),
    };
  }
  if (scale == Scale::kMedium) {
    return {
        gqa_store_case({9, 3, 64, uniform_batch(2, 30, 200)}, true),
        gqa_attend_case({9, 3, 64, uniform_batch(1, 4100)}),
        gqa_attend_case({9, 3, 64, {{{500, 1}, {3, 1}, {0, 130}, {70, 65}}}}),
        gqa_attend_case({8, 2, 64, {.sequences = {{1500, 7}, {64, 7}, {121, 7}}, .padding = 1}}, false),
        gqa_attend_case({16, 1, 128, uniform_batch(5, 200, 3)}),
        gqa_attend_case({96, 8, 128, uniform_batch(1, 100, 2)}),
        gqa_attend_case({1, 1, 128, uniform_batch(1, 100, 300)}),
    };
  }
  return {
      gqa_attend_case({8, 2, 64, uniform_batch(1, 131000, 7)}, false),
      gqa_attend_case({8, 2, 128, uniform_batch(64, 1500, 7)}, false),
      // SmolLM2-135M, Qwen3-0.6B and Llama-3-8B.
      gqa_attend_case({9, 3, 64, uniform_batch(1, 0, 4096)}),
      gqa_attend_case({9, 3, 64, uniform_batch(200, 700)}),
      gqa_store_case({16, 8, 128, uniform_batch(2, 30, 500)}, true),
      gqa_attend_case({16, 8, 128, {.sequences = {{0, 5}, {3000, 100}, {64, 1000}}, .first_row = 7}}),
      gqa_store_case({32, 8, 128, uniform_batch(40, 100)}, false),
      gqa_attend_case({32, 8, 128, uniform_batch(40, 900, 8)}),
  };
}

}  // namespace moat::test

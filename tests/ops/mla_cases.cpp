#include "ops/probe/mla.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> mla_cases(Scale scale) {
  constexpr CacheType kBf16 = CacheType::kBf16;
  constexpr CacheType kE4m3 = CacheType::kE4m3;
  if (scale == Scale::kTiny) {
    std::vector<Case> cases = {
        mla_absorb_case(1, 1),
        mla_absorb_case(5, 2),
        mla_output_case(1, 1),
        mla_output_case(5, 2, false),
        mla_attend_case(uniform_batch(1, 0), 1),
        mla_attend_case(uniform_batch(1, 70), 12),
        // More sequences than a warp has lanes, and rows that see nothing of their sequence's last tile.
        mla_attend_case({.sequences = uniform_batch(33, 0).sequences, .padding = 1}, 1),
        mla_attend_case(uniform_batch(1, 30, 3), 12, kE4m3),
        mla_absorb_case(17, 1),
        mla_output_case(17, 1),
        mla_attend_case({.sequences = {{20, 19}}, .first_row = 2}, 1),
        mla_attend_slice_case({.heads = 1, .rows = 1}),
        mla_attend_slice_case({.heads = 2, .rows = 35, .gated = false}),
        mla_attend_slice_case({.heads = 1, .context = 50, .rows = 40, .slice_tokens = 64}),
    };
    for (const CacheType type : {kBf16, kE4m3}) {
      cases.push_back(mla_store_case({.sequences = {{0, 1}, {62, 4}}, .padding = 2}, type, type == kBf16 ? 72 : 0));
      cases.push_back(mla_store_case({.sequences = {{63, 2}}, .far = true}, type, 1536));
      cases.push_back(mla_attend_case({.sequences = {{0, 1}, {62, 3}, {63, 1}}, .padding = 2}, 2, type));
      cases.push_back(mla_attend_case({.sequences = {{130, 1}}, .far = true}, 6, type));
      cases.push_back(mla_gather_case({.sequences = {{60, 9}}, .far = true}, type));
    }
    return cases;
  }
  if (scale == Scale::kMedium) {
    return {
        mla_store_case(uniform_batch(2, 30, 200), kE4m3, 1536),
        mla_absorb_case(3, 96),
        mla_absorb_case(37, 12),
        mla_output_case(3, 96),
        mla_output_case(37, 12),
        mla_attend_case(uniform_batch(1, 4100), 12),
        mla_attend_case(uniform_batch(1, 1500, 8), 6, kE4m3),
        mla_attend_case({.sequences = {{700, 1}, {1, 8}, {127, 2}, {128, 1}, {300, 5}}, .padding = 3}, 16),
        mla_attend_case({{{150, 2}, {64, 1}}}, 96),
        mla_attend_case({.sequences = {{100, kMlaMaxAbsorbedRows}, {0, 33}}, .first_row = 5}, 2, kE4m3),
        mla_attend_case(uniform_batch(70, 66), 1),
        mla_attend_case(uniform_batch(40, 300), 2),
        mla_attend_case(uniform_batch(40, 300), 2, kE4m3),
        mla_gather_case(uniform_batch(1, 128, 700), kBf16),
        mla_attend_slice_case({.heads = 1, .rows = 513}),
        mla_attend_slice_case({.heads = 12, .context = 7, .rows = 129}),
        mla_attend_slice_case({.heads = 2, .context = 333, .rows = 200, .slice_tokens = 128}),
        mla_attend_slice_case({.heads = 6, .context = 1, .rows = 150, .slice_tokens = 100, .gated = false}),
        mla_attend_slice_case({.heads = 96, .context = 20, .rows = 9}),
    };
  }
  return {
      mla_absorb_case(256, 12),
      mla_output_case(256, 12),
      mla_attend_case(uniform_batch(1, 131071), 12),
      mla_attend_case(uniform_batch(1, 131000, 8), 12, kE4m3),
      mla_attend_case(uniform_batch(64, 8191), 12),
      mla_attend_case(uniform_batch(32, 1500, 8), 12),
      mla_attend_slice_case({.heads = 12, .rows = 8192}),
      mla_attend_slice_case({.heads = 12, .context = 20000, .rows = 1000, .slice_tokens = 8192}),
  };
}

}  // namespace moat::test

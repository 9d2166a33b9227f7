#include "ops/probe/dense.h"
#include "ops/suite.h"

namespace moat::test {

using namespace probe;

std::vector<Case> dense_cases(Scale scale) {
  if (scale == Scale::kTiny) {
    return {
        linear_case({1, 8, 1}),
        linear_case({1, 256, 100}),
        linear_case({2, 16, 33, true}),
        linear_case({3, 72, 17, false, true}),
        linear_case({.rows = 8, .inputs = 128, .outputs = 48, .padding_rows = 3}),
        linear_case({5, 520, 7, true, true}),
        linear_case({2, 4104, 70}),
        linear_case({1, 40, 1100}),
        linear_case({13, 264, 150}),
        linear_case({3, 576, 96, true}),
        linear_case({17, 64, 40}),
        linear_case({40, 72, 1}),
        linear_case({.rows = 70, .inputs = 40, .outputs = 35, .f32_out = true, .padding_rows = 5}),
        linears_case({{1, 128, 24, true}, {1, 128, 16}, {1, 128, 40}}),
        linears_case({{11, 72, 9, true}, {11, 72, 32, false, true}}),
        linears_case({{2, 64, 9, true}, {2, 64, 16}}, /*back_to_back=*/false),
        linears_case({{20, 64, 9, true}, {20, 64, 16, false, true}, {20, 64, 8}}),
        gather_rows_case(1, 8),
        gather_rows_case(9, 264),
        rms_norm_case({1, 8}),
        rms_norm_case({3, 264}),
        rms_norm_case({4, 128, 96, 16}),
        glu_case(1, 8, kSitu),
        glu_case(3, 136, kSitu),
        glu_case(3, 136, kSilu),
        glu_and_norm_case({1, 64, 128, 64}),
        glu_and_norm_case({5, 24, 128, 16, kSilu}),
        glu_and_norm_case({3, 2056, 1800, 40}),
        glu_and_norm_case({19, 520, 64, 32}),
        residual_case({1, 8}),
        residual_case({.rows = 2, .width = 256, .starts_sum = true, .taps = true}),
        residual_case({.rows = 3, .width = 264, .blocks = 1, .padding_rows = 1}),
        residual_case({.rows = 2, .width = 128, .blocks = 3, .starts_sum = true, .taps = true}),
        residual_case({.rows = 2, .width = 72, .blocks = kMaxBankBlocks}),
    };
  }
  if (scale == Scale::kMedium) {
    return {
        linear_case({1, 7168, 901, true}),
        linear_case({4, 1216, 1030}),
        linear_case({7, 4232, 200, false, true}),
        linear_case({.rows = 16, .inputs = 1536, .outputs = 300, .padding_rows = 2}),
        linear_case({33, 2056, 257, true, true}),
        linear_case({64, 576, 384}),
        linear_case({300, 264, 333}),
        linear_case({1100, 64, 130, false, true}),
        linears_case({{8, 2048, 96, true}, {8, 2048, 56}, {8, 2048, 192}}),
        linears_case({{130, 256, 64, true}, {130, 256, 200}}),
        linears_case({{100, 2120, 64, true}, {100, 2120, 200, false, true}}),
        linear_case({40, 4096, 520}),
        linear_case({.rows = 187, .inputs = 1160, .outputs = 1004, .padding_rows = 4}),
        linear_case({250, 520, 68, true, true}),
        linear_case({9, 7168, 12}),
        linear_case({900, 16, 20'000, false, true}),
        gather_rows_case(70, 7168),
        rms_norm_case({70, 3584, 448, 448}),
        rms_norm_case({33, 7168}),
        glu_case(70, 4224, kSitu),
        glu_and_norm_case({8, 768, 3584, 448}),
        glu_and_norm_case({70, 6144, 3584, 3584}),
        residual_case({.rows = 1, .width = 7168, .blocks = 8}),
        residual_case({.rows = 40, .width = 7168, .blocks = 2, .taps = true, .padding_rows = 3}),
        residual_case({.rows = 300, .width = 2304}),
        residual_case({.rows = 5, .width = 1032, .blocks = 4, .starts_sum = true}),
        residual_case({.rows = 9, .width = 8192, .blocks = 5, .taps = true, .padding_rows = 1}),
        residual_case({.rows = 3, .width = 7168, .blocks = 9}),
        residual_case({.rows = 3, .width = 16384}),
        residual_case({.rows = 33, .width = 3000, .blocks = 6}),
        residual_case({.rows = 100, .width = 1032, .blocks = 5, .starts_sum = true, .taps = true}),
    };
  }
  std::vector<Case> cases;
  for (const int32_t rows : {1, 8, 12, 32, 40, 64, 80, 128, 150, 192, 256}) {
    cases.push_back(linear_case({rows, 7168, 6288}));
    cases.push_back(linear_case({rows, 1536, 7168}));
    cases.push_back(linears_case({{rows, 7168, 896, true}, {rows, 7168, 448}, {rows, 7168, 1536}}));
    cases.push_back(linear_case({rows, 1216, 7168}));
  }
  // SmolLM2-135M, whose width is not a multiple of 128, and the largest products of Qwen3-0.6B and Llama-3-8B.
  for (const int32_t rows : {1, 24, 64, 300}) {
    cases.insert(cases.end(), {linear_case({rows, 576, 960}), linear_case({rows, 576, 3072}),
                               linear_case({rows, 1536, 576}), linear_case({rows, 576, 49152, true})});
  }
  cases.insert(cases.end(), {linear_case({5, 1024, 151936, true}), linear_case({5, 4096, 28672}),
                             linear_case({40, 14336, 4096}), residual_case({300, 576}), glu_case(300, 14336, kSilu)});
  cases.push_back(linear_case({8, 7168, 20480, true}));
  cases.push_back(linear_case({8192, 1536, 2304}));
  cases.push_back(residual_case({.rows = 2048, .width = 7168, .blocks = 7}));
  return cases;
}

}  // namespace moat::test

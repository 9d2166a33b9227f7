#pragma once

#include <vector>

#include "ops/probe/case.h"

namespace moat::probe {

inline constexpr Activation kSitu{4, 25};
inline constexpr Activation kSilu{};

struct LinearShape {
  int32_t rows = 1;
  int32_t inputs = 0;
  int32_t outputs = 0;
  bool f32_out = false;
  bool accumulate = false;
  int32_t padding_rows = 0;  // of `rows`
};
Case linear_case(const LinearShape& shape);
// They share the input of the first. A model stores such weights back to back.
Case linears_case(const std::vector<LinearShape>& shapes, bool back_to_back = true);

Case gather_rows_case(int32_t rows, int32_t width);

struct RmsNormShape {
  int32_t rows = 1;
  int32_t width = 0;
  int32_t first_column = 0;
  int32_t kept = 0;  // columns; with 0, all are normalised in place
};
Case rms_norm_case(const RmsNormShape& shape);

Case glu_case(int32_t rows, int32_t width, Activation activation);

struct GluAndNormShape {
  int32_t rows = 1;
  int32_t glu_width = 0;
  int32_t norm_width = 0;
  int32_t norm_kept = 0;  // its last columns
  Activation activation = kSitu;
};
Case glu_and_norm_case(const GluAndNormShape& shape);

struct ResidualShape {
  int32_t rows = 1;
  int32_t width = 0;
  int32_t blocks = 0;
  bool starts_sum = false;
  bool taps = false;
  int32_t padding_rows = 0;  // of `rows`
};
Case residual_case(const ResidualShape& shape);

}  // namespace moat::probe

#pragma once

#include <span>

#include "ops/probe/case.h"

namespace moat::probe {

// A value may be off by absolute + relative * |expected| + of_rms * (the RMS of its group). The default is exact.
struct Tolerance {
  float absolute = 0;
  float relative = 0;
  float of_rms = 0;
  int32_t group = 0;  // consecutive columns of a row; 0 for all of them

  Tolerance in_groups_of(int32_t columns) const { return {absolute, relative, of_rms, columns}; }
  Tolerance times(float factor) const { return {factor * absolute, factor * relative, factor * of_rms, group}; }
};

// For a result of fp32 arithmetic, on the way to which values may be rounded to bf16 so many times.
Tolerance f32_tolerance(int bf16_roundings = 0);
// The same, and one unit in the last place of the format that holds the result.
Tolerance bf16_tolerance(int bf16_roundings = 0);
Tolerance e4m3_tolerance();

enum class ValueType { kBf16, kE4m3, kF32, kI32, kByte };

constexpr ValueType value_type(const Bf16* /*values*/) { return ValueType::kBf16; }
constexpr ValueType value_type(const E4m3* /*values*/) { return ValueType::kE4m3; }
constexpr ValueType value_type(const float* /*values*/) { return ValueType::kF32; }
constexpr ValueType value_type(const int32_t* /*values*/) { return ValueType::kI32; }
constexpr ValueType value_type(const uint32_t* /*values*/) { return ValueType::kI32; }
constexpr ValueType value_type(const std::byte* /*values*/) { return ValueType::kByte; }

// What memory holds before an op writes it: a NaN in every float format.
inline constexpr std::byte kPoison{0xff};

// Both matrices are on the host. Expected poison must be matched bit for bit, and any other NaN by any NaN. Errors that
// all come near their bounds are a fault too, since those of rounding do not. `worst_error`, if given, is raised to
// the largest error, as a share of its bound.
Fault compare(ValueType type, Matrix<const std::byte> actual, Matrix<const std::byte> expected,
              const Tolerance& tolerance, double* worst_error = nullptr);

}  // namespace moat::probe

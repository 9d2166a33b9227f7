#include "ops/probe/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace moat::probe {
namespace {

// Rounding to bf16 has a relative error of 1.65e-3 RMS. The errors of many values add up to a bell, which this covers
// to six deviations.
constexpr float kBf16Noise = 0.01F;

// Of the RMS of error / bound, which rounding leaves at about 0.2.
constexpr double kMaxTypicalError = 0.45;
constexpr int64_t kFewestValuesForTypicalError = 256;

double number(int32_t value) { return value; }
double number(std::byte value) { return std::to_integer<int>(value); }
template <typename T>
double number(T value) {
  return to_float(value);
}

template <typename T>
bool is_poison(const T& value) {
  return std::ranges::all_of(std::as_bytes(std::span(&value, 1)), [](std::byte byte) { return byte == kPoison; });
}

template <typename T>
double finite_rms(std::span<const T> values) {
  double squares = 0;
  int64_t count = 0;
  for (const T value : values) {
    if (!std::isfinite(number(value))) continue;
    squares += number(value) * number(value);
    ++count;
  }
  return count > 0 ? std::sqrt(squares / static_cast<double>(count)) : 0;
}

class Tally {
 public:
  template <typename T>
  void add(T actual, T expected, double bound, int32_t row, int32_t column) {
    const double got = number(actual);
    const double wanted = number(expected);
    bool is_right = false;
    if (std::isnan(wanted)) {
      is_right = is_poison(expected) ? is_poison(actual) : std::isnan(got);
    } else if (std::isinf(wanted) || bound == 0) {
      is_right = got == wanted;
    } else {
      const double share = std::abs(got - wanted) / bound;
      is_right = share <= 1;
      squared_shares_ += share * share;
      worst_share_ = std::max(worst_share_, share);
      ++inexact_;
    }
    if (is_right || wrong_++ > 0) return;
    first_ =
        fmt::format("row {}, column {} is {:.7g}{}, not {}", row, column, got, is_poison(actual) ? " (unwritten)" : "",
                    is_poison(expected) ? "left as it was" : fmt::format("{:.7g} within {:.2g}", wanted, bound));
  }

  double worst_share() const { return worst_share_; }

  Fault fault() const {
    if (wrong_ > 0) return fmt::format("{} ({} wrong in all)", first_, wrong_);
    if (inexact_ < kFewestValuesForTypicalError) return std::nullopt;
    const double typical = std::sqrt(squared_shares_ / static_cast<double>(inexact_));
    if (typical <= kMaxTypicalError) return std::nullopt;
    return fmt::format("errors are typically {:.2f} of their bounds, which is too much for rounding", typical);
  }

 private:
  int64_t wrong_ = 0;
  int64_t inexact_ = 0;
  double squared_shares_ = 0;
  double worst_share_ = 0;
  std::string first_;
};

template <typename T>
Tally compare_as(Matrix<const std::byte> actual, Matrix<const std::byte> expected, const Tolerance& tolerance) {
  const int32_t cols = expected.cols / sizeof(T);
  const int32_t group = tolerance.group > 0 ? tolerance.group : cols;
  Tally tally;
  for (int32_t row = 0; row < expected.rows; ++row) {
    const auto* got = reinterpret_cast<const T*>(actual.row(row));
    const auto* wanted = reinterpret_cast<const T*>(expected.row(row));
    for (int32_t first = 0; first < cols; first += group) {
      const int32_t end = std::min(first + group, cols);
      const double slack = tolerance.absolute + tolerance.of_rms * finite_rms(std::span(wanted + first, wanted + end));
      for (int32_t i = first; i < end; ++i) {
        tally.add(got[i], wanted[i], slack + tolerance.relative * std::abs(number(wanted[i])), row, i);
      }
    }
  }
  return tally;
}

Tally tally_errors(ValueType type, Matrix<const std::byte> actual, Matrix<const std::byte> expected,
                   const Tolerance& tolerance) {
  switch (type) {
    case ValueType::kBf16:
      return compare_as<Bf16>(actual, expected, tolerance);
    case ValueType::kE4m3:
      return compare_as<E4m3>(actual, expected, tolerance);
    case ValueType::kF32:
      return compare_as<float>(actual, expected, tolerance);
    case ValueType::kI32:
      return compare_as<int32_t>(actual, expected, tolerance);
    case ValueType::kByte:
      break;
  }
  return compare_as<std::byte>(actual, expected, tolerance);
}

}  // namespace

// Tensor cores cut their sums short where they could round them, and so lose a few of fp32's bits over a long row.
Tolerance f32_tolerance(int bf16_roundings) {
  return {.relative = 0x1p-15F, .of_rms = 0x1p-13F + kBf16Noise * std::sqrt(static_cast<float>(bf16_roundings))};
}

Tolerance bf16_tolerance(int bf16_roundings) {
  return {.relative = 0x1p-7F, .of_rms = f32_tolerance(bf16_roundings).of_rms};
}

Tolerance e4m3_tolerance() { return {.absolute = 0x1p-9F, .relative = 0x1p-3F}; }

Fault compare(ValueType type, Matrix<const std::byte> actual, Matrix<const std::byte> expected,
              const Tolerance& tolerance, double* worst_error) {
  const Tally tally = tally_errors(type, actual, expected, tolerance);
  if (worst_error != nullptr) *worst_error = std::max(*worst_error, tally.worst_share());
  return tally.fault();
}

}  // namespace moat::probe

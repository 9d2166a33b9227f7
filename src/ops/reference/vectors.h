#pragma once

#include <span>
#include <vector>

#include "base/numbers.h"
#include "ops/batch.h"

// The arithmetic that the reference ops share.
namespace moat::reference {

using Vector = std::vector<double>;

template <typename T>
Vector widen(const T* values, int64_t count) {
  Vector wide(count);
  for (int64_t i = 0; i < count; ++i) wide[i] = to_float(values[i]);
  return wide;
}

void store(std::span<const double> values, Bf16* out);
double dot(std::span<const double> left, std::span<const double> right);
double dot(std::span<const double> left, const Bf16* right);
void add_scaled(double factor, std::span<const double> values, Vector& sum);
double logistic(double x);

// values / sqrt(mean(values^2) + epsilon), times `weight` if there is one.
Vector normalized(Vector values, const Bf16* weight, double epsilon);

// Turns scores into probabilities, and returns their log-sum-exp.
double softmax(Vector& scores);

inline int32_t cache_index(const int32_t* pages, int32_t position) {
  return pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
}

inline std::span<const Sequence> entries(const Sequences& sequences) {
  return {sequences.entries, static_cast<size_t>(sequences.count)};
}

}  // namespace moat::reference

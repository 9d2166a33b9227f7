#include "ops/reference/vectors.h"

#include <algorithm>
#include <cmath>

namespace moat::reference {

void store(std::span<const double> values, Bf16* out) {
  for (const double value : values) *out++ = to_bf16(static_cast<float>(value));
}

double dot(std::span<const double> left, std::span<const double> right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += left[i] * right[i];
  return sum;
}

double dot(std::span<const double> left, const Bf16* right) {
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += left[i] * to_float(right[i]);
  return sum;
}

void add_scaled(double factor, std::span<const double> values, Vector& sum) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * values[i];
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Vector normalized(Vector values, const Bf16* weight, double epsilon) {
  const double scale = 1 / std::sqrt(dot(values, values) / static_cast<double>(values.size()) + epsilon);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= weight != nullptr ? scale * to_float(weight[i]) : scale;
  return values;
}

double softmax(Vector& scores) {
  const double best = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) {
    score = std::exp(score - best);
    total += score;
  }
  for (double& score : scores) score /= total;
  return best + std::log(total);
}

}  // namespace moat::reference

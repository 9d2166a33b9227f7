#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

enum Part { kGate, kUp, kDown };

double weight_at(const ExpertShape& shape, const std::byte* expert, Part part, int64_t index) {
  const std::byte* matrix = expert + part * shape.matrix_bytes();
  if (shape.format == ExpertFormat::kBf16) return to_float(reinterpret_cast<const Bf16*>(matrix)[index]);
  const std::byte* scales = expert + 3 * shape.matrix_bytes() + part * shape.scale_bytes();
  const uint32_t code = (std::to_integer<uint32_t>(matrix[index / 2]) >> (4 * (index % 2))) & 0xfU;
  return double{mxfp4_value(code)} * mxfp4_scale(std::to_integer<uint8_t>(scales[index / kMxfp4Block]));
}

Vector multiply(const ExpertShape& shape, const std::byte* expert, Part part, const Vector& input) {
  Vector out(part == kDown ? shape.width : shape.inner);
  int64_t index = 0;
  for (double& sum : out) {
    for (const double value : input) sum += value * weight_at(shape, expert, part, index++);
  }
  return out;
}

void route_row(const RouteArgs& args, int32_t row) {
  const float* logits = args.logits.row(row);
  std::vector<float> merit(args.logits.cols);
  for (int32_t expert = 0; expert < args.logits.cols; ++expert) {
    const float value = sigmoid(logits[expert]) + (args.bias != nullptr ? args.bias[expert] : 0.0F);
    merit[expert] = std::isnan(value) ? -std::numeric_limits<float>::infinity() : value;
  }
  std::vector<int32_t> order(merit.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + args.ids.cols, order.end(),
                    [&](int32_t a, int32_t b) { return merit[a] != merit[b] ? merit[a] > merit[b] : a < b; });

  // The tiny term, which the published model has too, keeps weights finite when every sigmoid underflows.
  double total = 1e-20;
  for (int32_t i = 0; i < args.ids.cols; ++i) total += logistic(logits[order[i]]);
  for (int32_t i = 0; i < args.ids.cols; ++i) {
    args.ids.at(row, i) = order[i];
    args.weights.at(row, i) =
        static_cast<float>(args.scale * logistic(logits[order[i]]) / (args.renormalize ? total : 1));
  }
}

}  // namespace

void route(const RouteArgs& args) {
  for (int32_t row = 0; row < args.logits.rows; ++row) {
    if (args.rows[row].slot != kNone) {
      route_row(args, row);
    } else {
      std::fill_n(args.ids.row(row), args.ids.cols, kNone);
      std::fill_n(args.weights.row(row), args.weights.cols, 0.0F);
    }
  }
}

void pack_experts(const PackExpertsArgs& args) {
  std::memmove(args.target, args.source, args.count * args.shape.bytes());
}

void experts(const ExpertsArgs& args) {
  for (int32_t row = 0; row < args.input.rows; ++row) {
    const Vector input = widen(args.input.row(row), args.shape.width);
    Vector sum(args.shape.width);
    for (int32_t choice = 0; choice < args.ids.cols; ++choice) {
      const int32_t id = args.ids.at(row, choice);
      if (id == kNone) continue;
      const std::byte* expert = args.experts[id];
      Vector inner = multiply(args.shape, expert, kGate, input);
      const Vector up = multiply(args.shape, expert, kUp, input);
      for (size_t i = 0; i < inner.size(); ++i) {
        inner[i] = args.activation(static_cast<float>(inner[i]), static_cast<float>(up[i]));
      }
      add_scaled(args.weights.at(row, choice), multiply(args.shape, expert, kDown, inner), sum);
    }
    store(sum, args.out.row(row));
  }
}

void mix_rows(const MixRowsArgs& args) {
  for (int32_t row = 0; row < args.out.rows; ++row) {
    Vector sum(args.out.cols);
    for (int32_t i = 0; i < args.ids.cols; ++i) {
      const int32_t id = args.ids.at(row, i);
      if (id != kNone) add_scaled(args.weights.at(row, i), widen(args.table.row(id), args.out.cols), sum);
    }
    store(sum, args.out.row(row));
  }
}

}  // namespace moat::reference

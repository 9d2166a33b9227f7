#include "ops/probe/experts.h"

#include <fmt/core.h>

#include <set>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

RouteArgs make_route(Fixture& fixture, const RouteShape& shape, const std::vector<float>& logits) {
  std::vector<float> bias(shape.experts);
  for (float& value : bias) value = static_cast<float>(fixture.below(8) - 4) * 0.0123F;
  std::vector<Row> rows(shape.rows - shape.padding_rows, {.slot = 0});
  rows.resize(shape.rows);
  const int64_t choices = int64_t{shape.rows + 1} * shape.chosen;
  return {.logits = fixture.upload_matrix(logits, shape.experts),
          .bias = fixture.upload(bias),
          .rows = fixture.upload(rows),
          .renormalize = shape.renormalize,
          .scale = 2.5F,
          .ids = dense_matrix(fixture.upload(std::vector<int32_t>(choices, -7)), shape.rows, shape.chosen),
          .weights = dense_matrix(fixture.poisoned<float>(choices), shape.rows, shape.chosen)};
}

void randomize_expert(Fixture& fixture, const ExpertShape& shape, int32_t scale_shift, std::byte* expert) {
  for (int part = 0; part < 3; ++part) {
    const int32_t cols = part < 2 ? shape.width : shape.inner;
    const int32_t rows = part < 2 ? shape.inner : shape.width;
    const Range range = weights_for(cols, 2);
    std::byte* values = expert + part * shape.matrix_bytes();
    if (shape.format == ExpertFormat::kBf16) {
      fixture.randomize(dense_matrix(reinterpret_cast<Bf16*>(values), rows, cols), range);
      continue;
    }
    fixture.randomize(dense_matrix(values, rows, cols / 2), {0, 256});
    std::byte* scales = expert + 3 * shape.matrix_bytes() + part * shape.scale_bytes();
    const float top = 127 + std::round(std::log2(range.high / 3)) + (part < 2 ? scale_shift : -scale_shift);
    fixture.randomize(dense_matrix(scales, rows, cols / kMxfp4Block), {top - 3, top + 0.99F});
    fixture.device().fill(scales + 1, 1, std::byte{0});  // as a quantiser gives a block of zeros
  }
}

std::vector<const std::byte*> make_experts(Fixture& fixture, const ExpertsShape& shape) {
  const int64_t bytes = shape.expert.bytes();
  const int32_t distinct = std::min(shape.far ? ceil_div(shape.experts, 2) : shape.experts, shape.distinct);
  auto* source = fixture.untouched<std::byte>(distinct * bytes);
  for (int32_t i = 0; i < distinct; ++i) randomize_expert(fixture, shape.expert, shape.scale_shift, source + i * bytes);

  const int64_t gap = shape.far ? 4 * kGiB : 0;
  auto* pool = fixture.untouched<std::byte>(shape.experts * bytes + gap);
  std::vector<const std::byte*> table;
  for (int32_t first = 0; first < shape.experts; first += distinct) {
    const int32_t count = std::min(distinct, shape.experts - first);
    std::byte* target = pool + first * bytes + (2 * first >= shape.experts ? gap : 0);
    fixture.ops().pack_experts({shape.expert, count, source, target});
    for (int32_t i = 0; i < count; ++i) table.push_back(target + i * bytes);
  }
  std::ranges::reverse(table);
  return table;
}

std::vector<int32_t> choose_experts(Fixture& fixture, const ExpertsShape& shape) {
  std::vector<int32_t> ids(static_cast<size_t>(shape.rows) * shape.chosen, kNone);
  std::vector<int32_t> deck = fixture.permutation(shape.experts);
  if (shape.skewed) std::iter_swap(deck.begin(), std::ranges::max_element(deck));
  for (int32_t row = 0; row < shape.rows - shape.padding_rows; ++row) {
    const int32_t open = shape.skewed && row % 8 != 7 ? std::min(shape.chosen + 1, shape.experts) : shape.experts;
    for (int32_t i = 0; i < shape.chosen; ++i) {
      const bool is_skewed = shape.skewed && i > 0;
      if (is_skewed || !shape.skewed) std::swap(deck[i], deck[i + fixture.below(open - i)]);
      if (!is_skewed || fixture.below(8) != 0) ids[row * shape.chosen + i] = deck[i];
    }
  }
  return ids;
}

}  // namespace

Case route_case(const RouteShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    std::vector<float> logits(static_cast<size_t>(shape.rows - shape.padding_rows) * shape.experts);
    for (float& logit : logits) logit = static_cast<float>(fixture.below(48) - 31) * 0.13F;
    logits.resize(static_cast<size_t>(shape.rows) * shape.experts, kNan);
    const RouteArgs args = make_route(fixture, shape, logits);
    fixture.watch_with_margins("ids", args.ids);
    fixture.watch_with_margins("weights", args.weights, f32_tolerance());
    return [args](Ops& ops) { ops.route(args); };
  };
  return {.name = fmt::format("route/{}x{}of{}{}{}", shape.rows, shape.chosen, shape.experts,
                              shape.renormalize ? "" : "_raw", shape.padding_rows > 0 ? "_padded" : ""),
          .bytes = shape.rows * (4.0 * shape.experts + 8 * shape.chosen),
          .set_up = set_up};
}

Case route_non_finite_case(int32_t experts, int32_t chosen) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    std::vector<float> logits;
    for (const float odd : {kNan, -kNan, kInfinity, -kInfinity}) {
      logits.insert(logits.end(), experts, odd);
      for (int32_t i = 0; i < experts; ++i) logits.push_back(i % 2 == 0 ? odd : fixture.uniform());
      for (int32_t i = 0; i < experts; ++i) logits.push_back(i + 1 < experts ? odd : 0);
    }
    const RouteArgs args =
        make_route(fixture, {static_cast<int32_t>(logits.size()) / experts, experts, chosen}, logits);
    fixture.verify([&fixture, ids = args.ids, experts]() -> Fault {
      for (int32_t row = 0; row < ids.rows; ++row) {
        const std::vector<int32_t> values = fixture.read(ids.row(row), ids.cols);
        const std::set<int32_t> distinct(values.begin(), values.end());
        if (distinct.size() != values.size() || *distinct.begin() < 0 || *distinct.rbegin() >= experts) {
          return fmt::format("the ids of row {} are not distinct and valid", row);
        }
      }
      return std::nullopt;
    });
    return [args](Ops& ops) { ops.route(args); };
  };
  return {.name = fmt::format("route/{}of{}_non_finite", chosen, experts), .set_up = set_up};
}

Case experts_case(const ExpertsShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    const int32_t width = shape.expert.width;
    const float shift = std::exp2(static_cast<float>(shape.scale_shift));
    // Each of two back ends may round an expert's inner row and its output.
    const ExpertsArgs args{.input = fixture.input(shape.rows, width, {-1 / shift, 1 / shift}, shape.padding_rows),
                           .ids = fixture.upload_matrix(choose_experts(fixture, shape), shape.chosen),
                           .weights = fixture.weights<float>(shape.rows, shape.chosen, {0.1F * shift, 0.5F * shift}),
                           .shape = shape.expert,
                           .experts = fixture.upload(make_experts(fixture, shape)),
                           .expert_count = shape.experts,
                           .activation = shape.activation,
                           .out = fixture.output("out", shape.rows, width, bf16_tolerance(4))};
    return [args](Ops& ops) { ops.experts(args); };
  };
  const double used = shape.experts * (1 - std::pow(1 - static_cast<double>(shape.chosen) / shape.experts, shape.rows));
  return {.name = fmt::format("experts/{}x{}of{}_{}x{}_{}{}{}{}{}{}", shape.rows, shape.chosen, shape.experts,
                              shape.expert.width, shape.expert.inner,
                              shape.expert.format == ExpertFormat::kBf16 ? "bf16" : "mxfp4",
                              shape.activation.is_capped() ? "" : "_silu", shape.skewed ? "_skewed" : "",
                              shape.padding_rows > 0 ? "_padded" : "", shape.far ? "_far" : "",
                              shape.scale_shift > 0   ? "_large_scales"
                              : shape.scale_shift < 0 ? "_small_scales"
                                                      : ""),
          .bytes = used * static_cast<double>(shape.expert.bytes()) + 4.0 * shape.rows * shape.expert.width,
          .flops = 6.0 * shape.rows * shape.chosen * static_cast<double>(shape.expert.matrix_values()),
          .scratch_bytes = experts_scratch_bytes(shape.expert, shape.rows, shape.chosen),
          .set_up = set_up};
}

Case mix_rows_case(int32_t rows, int32_t chosen, int32_t width) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    std::vector<int32_t> ids = fixture.permutation(rows * chosen);
    std::vector<float> weights;
    for (int32_t& id : ids) {
      if (id % 5 == 1) id = kNone;
      weights.push_back(id == kNone ? kNan : fixture.uniform());
    }
    const MixRowsArgs args{fixture.input(rows * chosen, width), fixture.upload_matrix(ids, chosen),
                           fixture.upload_matrix(weights, chosen),
                           fixture.output("out", rows, width, bf16_tolerance())};
    return [args](Ops& ops) { ops.mix_rows(args); };
  };
  return {.name = fmt::format("mix_rows/{}x{}_{}", rows, chosen, width),
          .bytes = 2.0 * rows * (chosen + 1) * width,
          .set_up = set_up};
}

}  // namespace moat::probe

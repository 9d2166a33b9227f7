#include "ops/probe/dense.h"

#include <fmt/core.h>

#include "ops/probe/fixture.h"

namespace moat::probe {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr Range kGates{-12, 12};
constexpr Range kUps{-40, 40};

std::string product_name(const LinearShape& shape) {
  return fmt::format("{}{}{}", shape.outputs, shape.f32_out ? "f32" : "", shape.accumulate ? "_accumulate" : "");
}

double product_bytes(const LinearShape& shape) {
  return shape.outputs * (2.0 * shape.inputs + shape.rows * (shape.f32_out ? 4.0 : 2.0) * (shape.accumulate ? 2 : 1));
}

Matrix<const Bf16> make_weights(Fixture& fixture, int32_t outputs, int32_t inputs) {
  return fixture.weights(outputs, inputs, weights_for(inputs));
}

// Makes weights unless it is given some.
LinearArgs make_product(Fixture& fixture, const LinearShape& shape, Matrix<const Bf16> input,
                        Matrix<const Bf16> weight = {}) {
  LinearArgs args{.input = input,
                  .weight = weight ? weight : make_weights(fixture, shape.outputs, input.cols),
                  .accumulate = shape.accumulate};
  const std::string name = "out " + product_name(shape);
  if (shape.f32_out) {
    args.out_f32 = fixture.output<float>(name, input.rows, shape.outputs, f32_tolerance());
    if (shape.accumulate) fixture.randomize(args.out_f32);
  } else {
    args.out = fixture.output(name, input.rows, shape.outputs, bf16_tolerance());
    if (shape.accumulate) fixture.randomize(args.out);
  }
  return args;
}

// Without its set-up.
Case describe_products(std::string_view op, const std::vector<LinearShape>& shapes) {
  const LinearShape& first = shapes.front();
  Case made{.name = fmt::format("{}/{}x{}", op, first.rows, first.inputs), .bytes = 2.0 * first.rows * first.inputs};
  for (const LinearShape& shape : shapes) {
    made.name += (&shape == &first ? "x" : "+") + product_name(shape);
    made.bytes += product_bytes(shape);
    made.flops += 2.0 * first.rows * first.inputs * shape.outputs;
  }
  if (first.padding_rows > 0) made.name += "_padded";
  return made;
}

const char* activation_name(Activation activation) { return activation.is_capped() ? "situ" : "silu"; }

}  // namespace

Case linear_case(const LinearShape& shape) {
  Case made = describe_products("linear", {shape});
  made.set_up = [shape](Fixture& fixture) -> Run {
    const LinearArgs args =
        make_product(fixture, shape, fixture.input(shape.rows, shape.inputs, {}, shape.padding_rows));
    return [args](Ops& ops) { ops.linear(args); };
  };
  return made;
}

Case linears_case(const std::vector<LinearShape>& shapes, bool back_to_back) {
  Case made = describe_products("linears", shapes);
  if (!back_to_back) made.name += "_apart";
  made.set_up = [shapes, back_to_back](Fixture& fixture) -> Run {
    const Matrix<Bf16> input = fixture.input(shapes[0].rows, shapes[0].inputs, {}, shapes[0].padding_rows);
    std::vector<LinearArgs> products;
    products.reserve(shapes.size());
    const int32_t gap = back_to_back ? 0 : 1;
    int32_t rows = 0;
    for (const LinearShape& shape : shapes) rows += shape.outputs + gap;
    const Matrix<const Bf16> weights = make_weights(fixture, rows, input.cols);
    int32_t first = 0;
    for (const LinearShape& shape : shapes) {
      products.push_back(make_product(fixture, shape, input, weights.row_range(first, shape.outputs)));
      first += shape.outputs + gap;
    }
    return [products](Ops& ops) { ops.linears(products); };
  };
  return made;
}

Case gather_rows_case(int32_t rows, int32_t width) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    constexpr int32_t kFirstId = 100;
    constexpr int32_t kTableRows = 37;
    constexpr int32_t kEdges[] = {kFirstId + kTableRows - 1, kFirstId + kTableRows, kFirstId, kFirstId - 1, kNone};
    std::vector<int32_t> ids(2 * static_cast<size_t>(rows));
    for (int32_t row = 0; row < rows; ++row) {
      ids[2 * row] = row < std::ssize(kEdges) ? kEdges[row] : kFirstId + fixture.below(kTableRows);
    }
    const GatherRowsArgs args{.table = fixture.input(kTableRows, width),
                              .ids = fixture.upload_matrix(ids, 2).column_range(0, 1),
                              .first_id = kFirstId,
                              .out = fixture.output("out", rows, width)};
    return [args](Ops& ops) { ops.gather_rows(args); };
  };
  return {.name = fmt::format("gather_rows/{}x{}", rows, width), .bytes = 4.0 * rows * width, .set_up = set_up};
}

Case rms_norm_case(const RmsNormShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    const Matrix<Bf16> input = fixture.input(shape.rows, shape.width);
    fixture.randomize(input.top(1), {-0.005F, 0.005F});  // small enough for epsilon to matter
    const RmsNormArgs args{.input = input,
                           .weight = fixture.weights(1, shape.width, kNormWeights).data,
                           .epsilon = kEpsilon,
                           .first_column = shape.first_column,
                           .out = shape.kept > 0 ? fixture.blank(shape.rows, shape.kept) : input};
    fixture.watch_with_margins("out", args.out, bf16_tolerance());
    return [args](Ops& ops) { ops.rms_norm(args); };
  };
  const std::string part = shape.kept > 0 ? fmt::format("{}from{}", shape.kept, shape.first_column) : "in_place";
  return {.name = fmt::format("rms_norm/{}x{}_{}", shape.rows, shape.width, part),
          .bytes = 2.0 * shape.rows * (shape.width + (shape.kept > 0 ? shape.kept : shape.width)),
          .set_up = set_up};
}

Case glu_case(int32_t rows, int32_t width, Activation activation) {
  const auto set_up = [=](Fixture& fixture) -> Run {
    const Matrix<Bf16> gate = fixture.input(rows, width, kGates);
    if (rows > 1) fixture.randomize(gate.top(1), {-400, 400});  // past where exp overflows
    const GluArgs args{gate, fixture.input(rows, width, kUps), activation,
                       fixture.output("out", rows, width, bf16_tolerance())};
    return [args](Ops& ops) { ops.glu(args); };
  };
  return {.name = fmt::format("glu/{}x{}_{}", rows, width, activation_name(activation)),
          .bytes = 6.0 * rows * width,
          .set_up = set_up};
}

Case glu_and_norm_case(const GluAndNormShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    const GluArgs glu{fixture.input(shape.rows, shape.glu_width, kGates),
                      fixture.input(shape.rows, shape.glu_width, kUps), shape.activation,
                      fixture.output("glu", shape.rows, shape.glu_width, bf16_tolerance())};
    const RmsNormArgs norm{.input = fixture.input(shape.rows, shape.norm_width),
                           .weight = fixture.weights(1, shape.norm_width, kNormWeights).data,
                           .epsilon = kEpsilon,
                           .first_column = shape.norm_width - shape.norm_kept,
                           .out = fixture.output("norm", shape.rows, shape.norm_kept, bf16_tolerance())};
    return [=](Ops& ops) { ops.glu_and_norm(glu, norm); };
  };
  return {.name = fmt::format("glu_and_norm/{}x{}_{}_{}of{}", shape.rows, shape.glu_width,
                              activation_name(shape.activation), shape.norm_kept, shape.norm_width),
          .bytes = 2.0 * shape.rows * (3 * shape.glu_width + shape.norm_width + shape.norm_kept),
          .set_up = set_up};
}

Case residual_case(const ResidualShape& shape) {
  const auto set_up = [shape](Fixture& fixture) -> Run {
    const auto [rows, width, blocks, starts_sum, taps, padding_rows] = shape;
    const Matrix<Bf16> stream = fixture.input((blocks + 1) * rows, width, {-2, 2});
    const Matrix<Bf16> sum = stream.row_range(blocks * rows, rows);
    if (starts_sum) fixture.poison(sum.data, rows * sum.stride);
    const auto mix_weights = [&](Range range) { return blocks > 0 ? fixture.weights(1, width, range).data : nullptr; };
    const ResidualArgs args{.delta = fixture.input(rows, width, {}, padding_rows),
                            .sum = fixture.watch_with_margins("sum", sum),
                            .starts_sum = starts_sum,
                            .bank = stream.data,
                            .blocks = blocks,
                            .block_stride = rows * stream.stride,
                            .mix_norm = mix_weights(kNormWeights),
                            .mix_proj = mix_weights(weights_for(width)),
                            .norm = fixture.weights(1, width, kNormWeights).data,
                            .epsilon = kEpsilon,
                            .out = fixture.output("out", rows, width, bf16_tolerance(blocks > 0 ? 1 : 0)),
                            .tap = taps ? fixture.output("tap", rows, width, bf16_tolerance()) : Matrix<Bf16>{}};
    return [args](Ops& ops) { ops.residual(args); };
  };
  return {.name = fmt::format("residual/{}x{}_{}blocks{}{}{}", shape.rows, shape.width, shape.blocks,
                              shape.starts_sum ? "_start" : "", shape.taps ? "_tap" : "",
                              shape.padding_rows > 0 ? "_padded" : ""),
          .bytes = 2.0 * shape.rows * shape.width * (shape.blocks + (shape.starts_sum ? 3 : 4) + (shape.taps ? 1 : 0)),
          .set_up = set_up};
}

}  // namespace moat::probe

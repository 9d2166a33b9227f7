#include <algorithm>

#include "ops/reference/reference.h"
#include "ops/reference/vectors.h"

namespace moat::reference {
namespace {

Vector mix(const ResidualArgs& args, int32_t row) {
  const int32_t width = args.sum.cols;
  if (args.blocks == 0) return widen(args.sum.row(row), width);

  std::vector<Vector> parts;
  parts.reserve(args.blocks + 1);
  for (int32_t block = 0; block < args.blocks; ++block) {
    parts.push_back(widen(args.bank + block * args.block_stride + row * args.sum.stride, width));
  }
  parts.push_back(widen(args.sum.row(row), width));

  Vector shares;
  for (const Vector& part : parts) shares.push_back(dot(normalized(part, args.mix_norm, args.epsilon), args.mix_proj));
  softmax(shares);

  Vector mixed(width);
  for (size_t i = 0; i < parts.size(); ++i) add_scaled(shares[i], parts[i], mixed);
  return mixed;
}

}  // namespace

void linear(const LinearArgs& args) {
  for (int32_t row = 0; row < args.input.rows; ++row) {
    const Vector input = widen(args.input.row(row), args.input.cols);
    for (int32_t column = 0; column < args.weight.rows; ++column) {
      double sum = dot(input, args.weight.row(column));
      if (args.accumulate) sum += args.out ? to_float(args.out.at(row, column)) : args.out_f32.at(row, column);
      if (args.out) {
        args.out.at(row, column) = to_bf16(static_cast<float>(sum));
      } else {
        args.out_f32.at(row, column) = static_cast<float>(sum);
      }
    }
  }
}

void gather_rows(const GatherRowsArgs& args) {
  for (int32_t row = 0; row < args.out.rows; ++row) {
    const int64_t index = int64_t{args.ids.at(row, 0)} - args.first_id;
    if (index >= 0 && index < args.table.rows) {
      std::copy_n(args.table.row(index), args.out.cols, args.out.row(row));
    } else {
      std::fill_n(args.out.row(row), args.out.cols, Bf16{});
    }
  }
}

void rms_norm(const RmsNormArgs& args) {
  for (int32_t row = 0; row < args.input.rows; ++row) {
    const Vector normal = normalized(widen(args.input.row(row), args.input.cols), args.weight, args.epsilon);
    store(std::span(normal).subspan(args.first_column, args.out.cols), args.out.row(row));
  }
}

void glu(const GluArgs& args) {
  for (int32_t row = 0; row < args.out.rows; ++row) {
    for (int32_t column = 0; column < args.out.cols; ++column) {
      args.out.at(row, column) =
          to_bf16(args.activation(to_float(args.gate.at(row, column)), to_float(args.up.at(row, column))));
    }
  }
}

void residual(const ResidualArgs& args) {
  for (int32_t row = 0; row < args.sum.rows; ++row) {
    for (int32_t column = 0; column < args.sum.cols; ++column) {
      const Bf16 delta = args.delta.at(row, column);
      Bf16& sum = args.sum.at(row, column);
      sum = args.starts_sum ? delta : to_bf16(to_float(sum) + to_float(delta));
    }
    const Vector mixed = mix(args, row);
    if (args.tap) store(mixed, args.tap.row(row));
    store(normalized(mixed, args.norm, args.epsilon), args.out.row(row));
  }
}

}  // namespace moat::reference

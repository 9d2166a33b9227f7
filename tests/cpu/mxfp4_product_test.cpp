#include <gtest/gtest.h>

#include <random>

#include "backend/cpu/kernels.h"

namespace moat::cpu {
namespace {

// Its vectors have no slack, so a sanitizer sees any read past their ends.
struct Problem {
  Problem(int32_t rows, int32_t outputs, int32_t width)
      : cols(width),
        inputs(rows, std::vector<Bf16>(width)),
        codes(outputs * width / 2),
        scales(outputs * width / kMxfp4Block) {}

  std::vector<float> multiply(const Mxfp4Product& product) const {
    const auto rows = static_cast<int32_t>(inputs.size());
    struct alignas(64) Line {
      std::byte bytes[64];
    };
    std::vector<Line> memory(ceil_div<int64_t>(product.format.bytes(rows, cols), sizeof(Line)));
    const Panel panel{memory.front().bytes, rows, cols};
    std::vector<const Bf16*> pointers;
    pointers.reserve(rows);
    for (const std::vector<Bf16>& row : inputs) pointers.push_back(row.data());
    product.format.fill(pointers.data(), 0, cols, panel);
    std::vector<float> out(inputs.size() * outputs());
    product.multiply(panel, {codes.data(), scales.data(), outputs(), cols}, dense_matrix(out.data(), rows, outputs()));
    return out;
  }

  int32_t outputs() const { return static_cast<int32_t>(codes.size()) * 2 / cols; }
  double weight(int32_t output, int32_t column) const {
    const int32_t index = output * cols + column;
    return double{mxfp4_value(codes[index / 2] >> (index % 2 * 4) & 0xf)} * mxfp4_scale(scales[index / kMxfp4Block]);
  }

  int32_t cols;
  std::vector<std::vector<Bf16>> inputs;
  std::vector<uint8_t> codes;
  std::vector<uint8_t> scales;
};

// The inputs of a block span a factor of 2^20.
Problem random_problem(int32_t rows, int32_t cols) {
  std::mt19937 random(cols);
  Problem problem(rows, 36, cols);
  for (std::vector<Bf16>& row : problem.inputs) {
    for (Bf16& value : row) value.bits = (random() & 0x807f) | (115 + random() % 20) << 7;
  }
  for (uint8_t& pair : problem.codes) pair = random();
  for (uint8_t& scale : problem.scales) scale = 120 + random() % 4;
  return problem;
}

template <typename Test>
void for_each_product(const Test& test) {
  for (const Kernels& kernels : supported_kernels()) {
    SCOPED_TRACE(kernels.name);
    test(kernels.streaming_mxfp4_product);
    test(kernels.mxfp4_product);
  }
}

TEST(Mxfp4Product, KeepsFifteenBitsOfEachBlocksLargestInput) {
  for (const auto& [rows, cols] : {std::pair{1, 32}, {2, 384}, {7, 512}, {35, 1056}}) {
    const Problem problem = random_problem(rows, cols);
    std::vector<std::pair<double, double>> expected;  // with its bound
    for (const std::vector<Bf16>& row : problem.inputs) {
      std::vector<float> largest(cols / kMxfp4Block);
      for (int32_t i = 0; i < cols; ++i) {
        largest[i / kMxfp4Block] = std::max(largest[i / kMxfp4Block], std::abs(to_float(row[i])));
      }
      for (int32_t output = 0; output < problem.outputs(); ++output) {
        auto& [sum, bound] = expected.emplace_back();
        for (int32_t i = 0; i < cols; ++i) {
          sum += problem.weight(output, i) * to_float(row[i]);
          bound += std::abs(problem.weight(output, i)) * largest[i / kMxfp4Block] * 0x1p-15;
        }
      }
    }
    for_each_product([&](const Mxfp4Product& product) {
      const std::vector<float> out = problem.multiply(product);
      for (size_t i = 0; i < out.size(); ++i) ASSERT_NEAR(out[i], expected[i].first, expected[i].second) << i;
    });
  }
}

TEST(Mxfp4Product, IsExactWhereItsIntegersAreLargest) {
  for (const float input : {255.0F, -255.0F, 129.0F, 0.0F}) {
    for (const uint8_t pair : {0x77, 0xff}) {
      Problem problem(1, 4, 64);
      std::ranges::fill(problem.inputs[0], to_bf16(input));
      std::ranges::fill(problem.codes, pair);
      std::ranges::fill(problem.scales, 127);
      for_each_product([&](const Mxfp4Product& product) {
        EXPECT_EQ(problem.multiply(product), std::vector(4, 64 * input * mxfp4_value(pair & 0xf)));
      });
    }
  }
}

TEST(Mxfp4Product, LetsAnInputThatIsNotFiniteSpoilItsOwnRowAlone) {
  for (const float odd : {NAN, INFINITY}) {
    const Problem clean = random_problem(3, 96);
    Problem spoilt = clean;
    spoilt.inputs[1][40] = to_bf16(odd);
    for_each_product([&](const Mxfp4Product& product) {
      const std::vector<float> before = clean.multiply(product);
      const std::vector<float> after = spoilt.multiply(product);
      for (size_t i = 0; i < after.size(); ++i) {
        EXPECT_TRUE(i / clean.outputs() == 1 ? !std::isfinite(after[i]) : after[i] == before[i]) << i;
      }
    });
  }
}

}  // namespace
}  // namespace moat::cpu

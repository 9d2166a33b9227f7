#include "base/numbers.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/random.h"
#include "base/units.h"

namespace moat {
namespace {

TEST(Bf16, RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(to_float(to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(to_float(to_bf16(1 + 3 * 0x1p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(to_float(to_bf16(bit_cast<float>(0xffffffffU)))));
}

TEST(E4m3, EveryCodeRoundTripsAndMidpointsGoToEven) {
  for (uint8_t code = 0; code < 0x7e; ++code) {
    const float value = to_float(E4m3{code});
    const float next = to_float(E4m3{static_cast<uint8_t>(code + 1)});
    EXPECT_EQ(to_e4m3(value).bits, code);
    EXPECT_EQ(to_e4m3(-value).bits, code | 0x80);
    EXPECT_EQ(to_e4m3((value + next) / 2).bits, code + code % 2);
  }
}

TEST(E4m3, SaturatesAndKeepsNan) {
  EXPECT_EQ(to_float(to_e4m3(1e9F)), 448);
  EXPECT_EQ(to_float(to_e4m3(-INFINITY)), -448);
  EXPECT_TRUE(std::isnan(to_float(to_e4m3(NAN))));
}

TEST(Mxfp4, DecodesCodesAndScales) {
  const float values[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (uint32_t code = 0; code < 16; ++code) EXPECT_EQ(mxfp4_value(code), values[code % 8] * (code < 8 ? 1 : -1));
  for (int byte = 0; byte < 255; ++byte) EXPECT_EQ(mxfp4_scale(byte), std::ldexp(1.0F, byte - 127));
}

TEST(GumbelNoise, HasTheDistributionsMeanAndVariance) {
  constexpr int kCount = 200000;
  double sum = 0;
  double squares = 0;
  for (int i = 0; i < kCount; ++i) {
    const float noise = gumbel_noise(noise_key(i % 7, i / 1000), i);
    ASSERT_GT(noise, kMinGumbelNoise);
    ASSERT_LT(noise, kMaxGumbelNoise);
    sum += noise;
    squares += noise * noise;
  }
  const double mean = sum / kCount;
  EXPECT_NEAR(mean, 0.5772, 0.012);
  EXPECT_NEAR(squares / kCount - mean * mean, 1.6449, 0.035);
}

TEST(Units, FormatsBytes) {
  EXPECT_EQ(format_bytes(512), "512 B");
  EXPECT_EQ(format_bytes(3 * kGiB / 2), "1.5 GiB");
}

}  // namespace
}  // namespace moat

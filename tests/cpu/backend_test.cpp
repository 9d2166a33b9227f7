#include "backend/cpu/backend.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "ops/probe/experts.h"
#include "ops/probe/fixture.h"
#include "ops/probe/trial.h"
#include "ops/reference/backend.h"

namespace moat::probe {
namespace {

TEST(CpuBackend, RefusesBadSettings) {
  EXPECT_THROW(make_cpu_backend(-1), InputError);
  EXPECT_THROW(make_cpu_backend(1 << 20), InputError);
  EXPECT_THROW(make_cpu_backend(1, "mmx"), InputError);
}

TEST(CpuBackend, GivesARowOfAProductTheSameBitsInAnyBatch) {
  constexpr int32_t kRows = 23;
  constexpr int32_t kOutputs = 250;
  const auto set_up = [](Fixture& fixture) -> probe::Run {
    const LinearArgs whole{.input = fixture.input(kRows, 328),
                           .weight = fixture.weights(kOutputs, 328),
                           .out_f32 = fixture.blank<float>(kRows, kOutputs)};
    const Matrix<float> singly = fixture.blank<float>(kRows, kOutputs);
    fixture.verify_same_bits("out", singly, whole.out_f32);
    return [=](Ops& ops) {
      ops.linear(whole);
      for (int32_t row = 0; row < kRows; ++row) {
        ops.linear(
            {.input = whole.input.row_range(row, 1), .weight = whole.weight, .out_f32 = singly.row_range(row, 1)});
      }
    };
  };
  for (const std::string_view set : cpu_instruction_sets()) {
    Backend tested = make_cpu_backend(2, set);
    Backend trusted = make_reference_backend();
    EXPECT_EQ(check({.set_up = set_up}, tested, trusted), std::nullopt) << set;
  }
}

TEST(CpuBackend, TakesRowsInPassesWhenScratchMemoryIsShort) {
  for (Case subject : {linear_case({300, 2048, 5}), experts_case({700, 3, 2, {ExpertFormat::kMxfp4, 256, 32}})}) {
    subject.scratch_bytes = kMiB;
    Backend tested = make_cpu_backend(2);
    Backend trusted = make_reference_backend();
    EXPECT_EQ(check(subject, tested, trusted), std::nullopt) << subject.name;
  }
}

TEST(CpuBackend, DecodesEveryFp8Value) {
  std::vector<uint8_t> codes(kMlaCacheDim);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(i);
  const auto set_up = [&](Fixture& fixture) -> probe::Run {
    const MlaGatherArgs args{.cache = {reinterpret_cast<std::byte*>(fixture.upload(codes)), CacheType::kE4m3, 1},
                             .pages = fixture.upload(std::vector{0}),
                             .out = fixture.output("out", 1, kMlaCacheDim)};
    return [args](Ops& ops) { ops.mla_gather(args); };
  };
  for (const std::string_view set : cpu_instruction_sets()) {
    Backend tested = make_cpu_backend(1, set);
    Backend trusted = make_reference_backend();
    EXPECT_EQ(check({.set_up = set_up}, tested, trusted), std::nullopt) << set;
  }
}

}  // namespace
}  // namespace moat::probe

#include <gtest/gtest.h>

#include "ops/probe/cutoff_check.h"
#include "ops/probe/fixture.h"
#include "ops/probe/trial.h"
#include "ops/reference/backend.h"

// The checks that every kernel rests on must themselves notice faults.
namespace moat::probe {
namespace {

using Damage = std::function<void(Matrix<Bf16> out)>;

// Checks a product of which the tested back end's result is then damaged. Its last row is padding.
Fault check_damaged(const Damage& damage) {
  Backend tested = make_reference_backend();
  Backend trusted = make_reference_backend();
  const auto set_up = [&](Fixture& fixture) -> Run {
    const LinearArgs args{fixture.input(5, 16, {}, 1), fixture.weights(128, 16),
                          fixture.output("out", 5, 128, bf16_tolerance(4))};
    return [&, args](Ops& ops) {
      ops.linear(args);
      if (&ops == tested.ops.get()) damage(args.out);
    };
  };
  return check({.set_up = set_up}, tested, trusted);
}

void add_bias(Matrix<Bf16> out) {
  for (int32_t row = 0; row < out.rows; ++row) {
    for (Bf16& value : std::span(out.row(row), out.cols)) value = to_bf16(to_float(value) + 0.018F);
  }
}

TEST(Probe, AllowsOneUnitInTheLastPlace) {
  EXPECT_EQ(check_damaged([](Matrix<Bf16> out) { ++out.at(1, 5).bits; }), std::nullopt);
}

TEST(Probe, NamesAWrongValue) {
  const Fault fault = check_damaged([](Matrix<Bf16> out) { out.at(2, 7) = to_bf16(100); });
  EXPECT_TRUE(fault.value_or("").starts_with("out: row 2, column 7 is 100, not"));
}

TEST(Probe, NoticesUnwrittenValuesAndStrayWrites) {
  EXPECT_TRUE(check_damaged([](Matrix<Bf16> out) { out.at(0, 0).bits = 0xffff; }));
  EXPECT_TRUE(check_damaged([](Matrix<Bf16> out) { out.at(0, out.cols) = to_bf16(0); }));
  EXPECT_TRUE(check_damaged([](Matrix<Bf16> out) { out.at(out.rows, 0) = to_bf16(kNan); }));
}

TEST(Probe, NoticesASmallBiasThatEachValueWouldPassWith) {
  const Fault fault = check_damaged(add_bias);
  EXPECT_NE(fault.value_or("").find("typically"), std::string::npos) << fault.value_or("no fault");
}

TEST(Probe, HoldsACutoffToEachFilter) {
  const std::vector<float> logits = {std::log(0.125F), 0, std::log(0.25F), std::log(0.5F), std::log(0.25F)};
  const Cutoff one{logits[1], 0, 1};
  const Cutoff two{logits[3], 0, 1.5F};
  const Cutoff four{logits[2], 0, 2};
  const Cutoff all{-kInfinity, 0, 2.125F};
  const auto passing = [&](const Sampler& sampler) {
    std::string names;
    for (const auto& [name, cutoff] : {std::pair('1', one), {'2', two}, {'4', four}, {'5', all}}) {
      if (!check_cutoff(logits, sampler, cutoff)) names += name;
    }
    return names;
  };
  EXPECT_EQ(passing({}), "5");
  EXPECT_EQ(passing({.temperature = 0}), "1");
  EXPECT_EQ(passing({.top_k = 3}), "4");
  EXPECT_EQ(passing({.top_p = 0.7F}), "2");
  EXPECT_EQ(passing({.top_k = 2, .top_p = 0.6F}), "1");
  EXPECT_EQ(passing({.min_p = 0.2F}), "4");
  EXPECT_TRUE(check_cutoff(logits, {}, {-kInfinity, 0, 2.126F}));
}

}  // namespace
}  // namespace moat::probe

#include <gtest/gtest.h>

#include <set>

#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/gfx950/lds.h"
#include "emulator/machine/backend.h"
#include "ops/candidates.h"
#include "ops/probe/experts.h"
#include "ops/probe/kda.h"
#include "ops/probe/mla.h"
#include "ops/probe/verdict.h"
#include "ops/reference/backend.h"
#include "ops/suite.h"
#include "ops/twinned_ops.h"

namespace moat::test {
namespace {

using namespace probe;
using emulator::LayoutError;

constexpr gpu::Gpu kGpu{.sm_count = 8, .max_shared_bytes = 160 * kKiB};

Backend make_gfx950(const gpu::Gpu& gpu = kGpu) {
  return {emulator::make_device(), std::make_unique<gpu::Gfx950Ops>(gpu)};
}

const bool kRegistered = register_op_suite({"gfx950", Scale::kMedium, [] { return make_gfx950(); }});

Verdict judge_gfx950(const Case& subject, const gpu::Gpu& gpu = kGpu) {
  Backend tested = make_gfx950(gpu);
  Backend reference = make_reference_backend();
  return judge(subject, tested, reference);
}

void expect_right_on(std::string_view kernel, const Case& subject, const gpu::Gpu& gpu = kGpu) {
  const Verdict verdict = judge_gfx950(subject, gpu);
  EXPECT_EQ(verdict.fault, std::nullopt) << subject.name;
  ASSERT_EQ(verdict.kernels.size(), 1U) << subject.name;
  EXPECT_EQ(verdict.kernels[0].kernel, kernel) << subject.name;
  EXPECT_FALSE(verdict.kernels[0].is_fallback) << subject.name;
}

Case mxfp4_case(int32_t rows, int32_t width, int32_t inner) {
  return experts_case(
      {.rows = rows, .experts = 3, .chosen = 2, .expert = {ExpertFormat::kMxfp4, width, inner}, .skewed = rows > 1});
}

TEST(Gfx950, EachSizeOfProductIsRightAtItsEdges) {
  constexpr gpu::Gpu kSmall{.sm_count = 3};
  expect_right_on("mfma 256 x 256", linear_case({257, 136, 70}), kSmall);
  expect_right_on("mfma 128 x 128", linear_case({100, 136, 131, true, true}), kSmall);
  expect_right_on("mfma 64 x 64", linear_case({70, 392, 67}), kSmall);
  for (const int32_t rows : {16, 17, 33, 70}) expect_right_on("mfma skinny", linear_case({rows, 2120, 18}));
}

TEST(Gfx950, BlocksRenumberedByDieCoverTheOutput) {
  expect_right_on("mfma 64 x 64", linear_case({330, 8, 2830}), {.sm_count = 256});
}

TEST(Gfx950, ExpertsTakeTheInnerWidthsOfEightAndSixteenRanks) {
  for (const int32_t inner : {384, 192}) {
    expect_right_on("mfma direct", mxfp4_case(17, 64, inner));
    expect_right_on("mfma grouped 64", mxfp4_case(20, 64, inner));
  }
  expect_right_on("mfma direct", mxfp4_case(1, 1856, 64));
  expect_right_on("mfma grouped 128", mxfp4_case(150, 320, 64));
}

TEST(Gfx950, EveryCandidateForExpertsIsRight) {
  expect_every_candidate_right({mxfp4_case(1, 64, 64), mxfp4_case(75, 128, 64)}, [](const auto& table) {
    return Backend{emulator::make_device(), std::make_unique<gpu::Gfx950Ops>(kGpu, table)};
  });
}

TEST(Gfx950, AttentionTakesAnyNumberOfHeads) {
  for (const int32_t heads : {1, 6, 12, 24, 96}) {
    expect_right_on("mfma", mla_attend_case(uniform_batch(1, 40, 2), heads));
  }
  for (const int32_t heads : {6, 12}) expect_right_on("mfma", mla_attend_slice_case({.heads = heads, .rows = 20}));
}

TEST(Gfx950, AShapeThatNoFastKernelTakesIsReported) {
  for (const Case& subject : {mxfp4_case(1, 64, 32), kda_prefill_case({1, uniform_batch(1, 0, 2), false})}) {
    const Verdict verdict = judge_gfx950(subject);
    ASSERT_EQ(verdict.kernels.size(), 1U);
    EXPECT_TRUE(verdict.kernels[0].is_fallback) << subject.name;
  }
}

// The LDS has 64 banks of 4 bytes. It serves a 16-byte read in four phases of 16 lanes, and an 8-byte one in two of 32.
TEST(Gfx950, ReadsOfAPanelHaveNoBankConflicts) {
  using Panel = gpu::gfx950::Panel<16>;
  const auto slot = [](int row, int piece) { return row % 2 * 8 + Panel::place(row, piece); };
  for (int first_piece = 0; first_piece < 8; first_piece += 2) {
    std::set<int> plain[2];
    std::set<int> transposed[2];
    for (int lane = 0; lane < 32; ++lane) {
      const int row = lane % 16;
      plain[(row >= 4 && row < 12) == (lane < 16) ? 1 : 0].insert(slot(row, first_piece + lane / 16));
      transposed[row / 8].insert(slot(row, first_piece + lane / 16));
    }
    for (const std::set<int>& phase : {plain[0], plain[1], transposed[0], transposed[1]}) EXPECT_EQ(phase.size(), 16U);
  }
}

class PlantedLayoutError : public testing::Test {
 protected:
  void TearDown() override { emulator::planted_layout_error = LayoutError::kNone; }

  // Both by the emulator's suite and by the comparison that a GPU makes at start-up.
  static void expect_caught(LayoutError error, const Case& subject) {
    Backend twins{emulator::make_device(), std::make_unique<TwinnedOps>(std::make_unique<gpu::Gfx950Ops>(kGpu),
                                                                        std::make_unique<gpu::PortableOps>(kGpu))};
    emulator::planted_layout_error = LayoutError::kNone;
    const Verdict healthy = judge_against_twin(subject, twins);
    EXPECT_EQ(healthy.fault, std::nullopt) << subject.name;
    EXPECT_LE(healthy.worst_error.value_or(INFINITY), 2) << subject.name;

    emulator::planted_layout_error = error;
    EXPECT_TRUE(judge_gfx950(subject).fault) << subject.name;
    EXPECT_TRUE(judge_against_twin(subject, twins).fault) << subject.name;
  }
};

TEST_F(PlantedLayoutError, InTheMatrixInstructionIsCaught) {
  for (const LayoutError error : {LayoutError::kSumsTransposed, LayoutError::kSecondOperandInterleaved}) {
    expect_caught(error, linear_case({3, 64, 16}));
    expect_caught(error, mxfp4_case(2, 64, 64));
    expect_caught(error, mla_attend_case(uniform_batch(1, 20), 2));
    expect_caught(error, kda_prefill_case({1, uniform_batch(1, 64, 18)}));
  }
}

TEST_F(PlantedLayoutError, InTheTransposedReadIsCaught) {
  expect_caught(LayoutError::kTransposeInQuads, mla_absorb_case(1, 1));
  expect_caught(LayoutError::kTransposeInQuads, mla_attend_slice_case({.heads = 1, .rows = 20}));
}

TEST_F(PlantedLayoutError, InTheOrderOfNibblesIsCaught) {
  expect_caught(LayoutError::kHighNibbleFirst, mxfp4_case(2, 64, 64));
}

}  // namespace
}  // namespace moat::test

#include "plan/command.h"

#include <sstream>

#include "plan/setups.h"

namespace moat::plan {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

std::pair<int, std::string> ask(const Question& question) {
  std::ostringstream out;
  std::ostringstream remarks;
  const int status = answer(question, out, remarks);
  return {status, out.str()};
}

TEST(PlanCommand, SaysWhetherItFitsAndHowFarToTrustIt) {
  Question question{.gpu_names = {"MI355X"}, .gpus = 8, .users = 2};
  EXPECT_THAT(ask(question),
              Pair(0, AllOf(HasSubstr("It fits"), HasSubstr("(unvalidated)"), HasSubstr("median error"))));
  question.settings.engine = EngineKind::kSglang;
  EXPECT_THAT(ask(question), Pair(0, AllOf(HasSubstr("191.0 GiB"), HasSubstr("(validated)"))));
  question.gpu_names = {"B200"};
  EXPECT_THAT(ask(question), Pair(2, AllOf(HasSubstr("does not fit"), HasSubstr("short by"), Not(HasSubstr("TTFT")))));
}

TEST(PlanCommand, PlansExpertsInRamAndOnDisk) {
  Question question{.gpu_names = {"H200"}, .gpus = 1, .load = {64, 16}, .users = 1};
  EXPECT_THAT(ask(question), Pair(2, HasSubstr("--host-memory")));
  question.settings.host.memory_bytes = 2'000'000'000'000;
  EXPECT_THAT(ask(question), Pair(0, AllOf(HasSubstr("and 0 B is read from disk"), HasSubstr("an estimate"))));

  auto setup = setup_of("kimi-k3", "H200", EngineKind::kMoat, 1);
  const auto at = [&](int64_t memory_bytes, int32_t input_tokens) {
    setup.host.memory_bytes = memory_bytes;
    return LoadCurve(setup, {input_tokens, 4}, fitted_constants()).at(1);
  };
  // A token reads 25.8 GB of experts, beside 110 GB on the GPU. A long prompt sends 1.43 TB over the link.
  EXPECT_NEAR(at(2048 * kGiB, 64).tpot_seconds, 25.8 / 400 + 110 / 4000.0, 0.015);
  EXPECT_NEAR(at(2048 * kGiB, 8192).ttft_seconds, 1430 / 50.0, 4);
  EXPECT_NEAR(at(740 * kGiB, 64).tpot_seconds, 25.8 / 2 / 10, 0.1);
}

TEST(PlanCommand, ItsCsvIsPredictedAlikeAsPoints) {
  const std::string csv = ask({.gpu_names = {"H200"}, .gpus = 16, .users = 3, .prints_csv = true}).second;
  EXPECT_THAT(csv, HasSubstr("Kimi-K3,H200,16,8,1,2,1,moat"));
  EXPECT_EQ(predict_table(read_point_table(csv, "plan.csv"), GpuCatalog(), fitted_constants()), csv);
}

TEST(PlanCommand, DegreesMustMakeTheCountOfGpus) {
  EXPECT_THAT([] { ask({.gpu_names = {"H200"}, .gpus = 12}); }, is_refused_with("--tp-size"));
  EXPECT_THAT([] { ask({.gpus = 8}); }, is_refused_with("--gpu "));
  EXPECT_THAT([] { ask({.model = "glm-5.2"}); }, is_refused_with("planned only for Kimi"));
  EXPECT_THAT([] { ask({.gpu_names = {"MI350X"}}); }, is_refused_with("--price"));
}

TEST(PlanCurve, FindsTheHighestLoadWithinTheLimits) {
  const LoadCurve curve(setup_of("kimi-k3", "B300", EngineKind::kSglang, 8), {256, 64}, fitted_constants());
  const Limits limits{.tpot_seconds = curve.at(9).tpot_seconds};
  EXPECT_EQ(curve.highest_within(limits).value().users, 9);
  EXPECT_EQ(curve.highest_within(limits, 5).value().users, 5);
  EXPECT_FALSE(curve.highest_within({.tpot_seconds = 1e-3}));
  EXPECT_DOUBLE_EQ(curve.dollars_per_million_tokens({.output_tokens_per_second = 1000}).value(), 8 * 4.25 / 3.6);
}

TEST(PlanSearch, TheCheapestFollowsThePricesAndServesEveryUser) {
  const auto base = setup_of("kimi-k3", "B300", EngineKind::kSglang, 8);
  SearchSpace space{.gpus = {base.gpu, GpuCatalog().find("H200")}, .dcp = 1, .proposals = 0};
  const Limits limits{.tpot_seconds = 0.03};
  for (const auto& [price, winner] : {std::pair{0.1, "H200"}, {10.0, "B300"}}) {
    space.gpus[1].dollars_per_hour = price;
    const std::vector<Choice> choices = search(base, space, {256, 64}, limits, 200, fitted_constants());
    EXPECT_EQ(choices.at(0).curve.setup().gpu.name, winner);
    EXPECT_TRUE(std::ranges::is_sorted(choices, {}, &Choice::dollars_per_hour));
    for (const Choice& choice : choices) {
      EXPECT_TRUE(limits.allow(choice.result));
      EXPECT_GE(choice.servers * choice.result.users, 200);
    }
  }
}

TEST(PlanCurve, NoSimulationPassesTheCeilingByWhichTheSearchPrunes) {
  using enum EngineKind;
  for (auto setup : {setup_of("kimi-k3", "B300", kMoat, 8), setup_of("kimi-k3", "H200", kMoat, 8, 2),
                     setup_of("kimi-k3", "MI355X", kSglang, 8), setup_of("llama-3.1-70b", "H100", kVllm, 4)}) {
    setup.options.max_running = 32;
    for (const int32_t proposals : {0, 3}) {
      setup.proposals = proposals;
      for (const Load& load : {Load{128, 128}, Load{4096, 32}}) {
        const LoadCurve curve(setup, load, fitted_constants());
        for (const LoadResult& result : curve.sweep()) {
          const LoadResult ceiling = curve.ceiling_within({result.ttft_seconds, result.tpot_seconds});
          SCOPED_TRACE(fmt::format("{} {}, {} in", setup.gpu.name, setup.layout(), load.input_tokens));
          EXPECT_GE(ceiling.users, result.users);
          EXPECT_GE(1.001 * ceiling.output_tokens_per_second, result.output_tokens_per_second) << result.users;
        }
      }
    }
  }
}

}  // namespace
}  // namespace moat::plan

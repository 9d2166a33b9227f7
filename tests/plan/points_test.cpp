#include "plan/fit.h"
#include "plan/setups.h"
#include "support/files.h"

namespace moat::plan {
namespace {

using testing::EndsWith;
using testing::StartsWith;

constexpr const char* kHeader = "model,gpu,gpus,tp,dp,engine,speculation,accept_length,concurrency,note\n";

std::vector<Point> points_in(const std::string& csv) {
  const CsvTable table = read_point_table(csv, "points.csv");
  std::vector<Point> points;
  for (const CsvRow& row : table.rows()) points.push_back(read_point(table, row, GpuCatalog()));
  return points;
}

Point point_of(const std::string& row) { return points_in(kHeader + row).at(0); }

std::string predicted(const std::string& csv) {
  return predict_table(read_point_table(csv, "points.csv"), GpuCatalog(), fitted_constants());
}

double throughput(const std::string& row) {
  return predict(point_of(row), fitted_constants()).output_tokens_per_second.value();
}

TEST(PlanPoints, PredictionsAreAddedOnceAndIgnoreResults) {
  const std::string header = "model,gpu,gpus,concurrency,tpot_ms";
  const std::string once = predicted(header + "\nkimi-k3,B300,8,4,\n");
  EXPECT_THAT(once,
              StartsWith(header + ",predicted_output_tok_s,predicted_ttft_ms,predicted_tpot_ms\nkimi-k3,B300,8,4,,"));
  EXPECT_EQ(predicted(once), once);
  EXPECT_THAT(predicted(header + "\nKIMI-K3,b300,8,4,999\n"), EndsWith(once.substr(once.rfind(",,") + 1)));
}

TEST(PlanPoints, FilesAsPeopleSaveThemGiveTheSameFigures) {
  EXPECT_EQ(predict(points_in("\xef\xbb\xbfMy runs\r\nModel;GPU;GPUs;Speculation;Accept length;Concurrency\r\n"
                              "Kimi-K3;B300;8;DSpark-7;3,5;2\r\n")
                        .at(0),
                    fitted_constants())
                .output_tokens_per_second,
            throughput("kimi-k3,B300,8,8,,,dspark-7,3.5,2,"));
}

TEST(PlanPoints, AFaultNamesItsLine) {
  for (const char* row :
       {"gpt-9,B300,8,8,,,,,1,", "kimi-k3,B3,8,8,,,,,1,", "kimi-k3,B300,12,8,,,,,1,", "kimi-k3,B300,,,,,,,1,",
        "kimi-k3,B300,8,8,,,dspark-3,6,1,", "kimi-k3,B300,8,8,,,,,-1,", "kimi-k3,B300,8,8,,,dspark-99,,1,",
        "kimi-k3,B300,8,8,3,,,,1,", "kimi-k3,B300,8,8,,,,,many,"}) {
    EXPECT_THAT([&] { point_of(row); }, is_refused_with("points.csv, line 2")) << row;
  }
}

TEST(PlanPoints, DataParallelismMeansTheSameInEitherEnginesTerms) {
  for (const char* row : {"deepseek-v4-pro,B300,8,8,8,sglang,,,8,", "deepseek-v4-pro,B300,8,1,8,vllm,,,8,"}) {
    EXPECT_EQ(point_of(row).setup.layout(), "TP8 DP8");
  }
  EXPECT_EQ(throughput("llama-3.1-70b,H200,8,4,2,vllm,,,8,"), 2 * throughput("llama-3.1-70b,H200,4,4,,vllm,,,4,"));
}

TEST(PlanPoints, NotesGiveTheSettingsThatHaveNoColumn) {
  const Point point = point_of(
      "kimi-k3,B200,16,16,,vllm,none,,1,\"mean TTFT; 4096 batched tokens; at most 128 "
      "sequences; KV pool of 55,377 tokens; 287 GB/s; Marlin kernel\"");
  EXPECT_EQ(point.setup.options.max_prefill_rows, 4096);
  EXPECT_EQ(point.setup.options.max_running, 128);
  EXPECT_EQ(point.setup.options.max_cache_tokens, 55377);
  EXPECT_EQ(point.setup.link_bits_per_second, 8 * 287e9);
  EXPECT_TRUE(point.load.reports_means);
  const std::string row = "kimi-k3,B200,16,16,,sglang,none,,16,";
  EXPECT_LT(throughput(row + "Marlin kernel"), throughput(row));
  EXPECT_LT(throughput(row + "RoCE at 195 Gb/s"), throughput(row));
  EXPECT_EQ(throughput(row + "at most 0 sequences"), throughput(row));
}

TEST(PlanFit, CalibrationLearnsAnotherMachineAndLeavesTheRestAlone) {
  Point point = point_of("kimi-k3,B300,8,8,,moat,none,,1,");
  Constants truth = fitted_constants();
  for (const auto& [term, factor] : {std::pair{kKernels, 0.4}, {kExpertReads, 1.6}, {kExpertProducts, 2.0}}) {
    truth.factors[{own_scope(point.setup).name, term}] = factor;
  }
  std::vector<Point> measured;
  for (const int32_t users : {1, 8, 64}) {
    point.load.users = users;
    point.measured = predict(point, truth);
    measured.push_back(point);
  }
  const Constants constants = calibrate(fitted_constants(), measured);
  point.load = {2048, 256, 24};
  const double wanted = predict(point, truth).tpot_seconds.value();
  EXPECT_GT(std::abs(predict(point, fitted_constants()).tpot_seconds.value() / wanted - 1), 0.15);
  EXPECT_NEAR(predict(point, constants).tpot_seconds.value() / wanted, 1, 0.05);
  const auto other = setup_of("kimi-k3", "B300", EngineKind::kSglang, 8);
  EXPECT_EQ(constants.for_setup(other), fitted_constants().for_setup(other));
}

TEST(PlanFit, PublishedDeploymentsLeftOutOfTheFitAreWithinTheStatedErrors) {
  const auto data = test::k3_data();
  if (!data || !std::filesystem::exists(*data / "../measurements.csv")) GTEST_SKIP() << test::kNoK3Data;
  const auto observations = observe(points_in(test::read_file(*data / "../measurements.csv")), first_guess());
  const Errors errors = median_errors(observations, predict_held_out(observations));
  EXPECT_LE(errors.throughput, 0.25);
  EXPECT_LE(errors.tpot, 0.25);
  EXPECT_LE(errors.ttft, 0.5);
  EXPECT_NEAR(errors.throughput, held_out_errors().throughput, 0.02);
  EXPECT_NEAR(errors.tpot, held_out_errors().tpot, 0.02);
  EXPECT_NEAR(errors.ttft, held_out_errors().ttft, 0.02);

  const Constants refitted = fit_shared_constants(observations);
  for (const auto& [key, factor] : fitted_constants().factors) {
    EXPECT_NEAR(refitted.factors.at(key) / factor, 1, 0.05) << key.first << ": run plan_fit again";
  }
}

}  // namespace
}  // namespace moat::plan

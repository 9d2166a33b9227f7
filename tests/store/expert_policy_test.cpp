#include <gmock/gmock.h>

#include <thread>

#include "store/expert_cache.h"
#include "store/expert_costs.h"
#include "store/numa.h"
#include "support/files.h"

namespace moat {
namespace {

using testing::ElementsAre;
using testing::Field;

TEST(ExpertCache, KeepsWhatAStepHasUsedUntilItEnds) {
  ExpertCache cache(10, 1);
  EXPECT_EQ(cache.admit(0), 0);
  cache.use(1, 50);
  cache.end_step();
  EXPECT_EQ(cache.use(0, 1), 0);
  EXPECT_EQ(cache.admit(1), kNone);
  cache.end_step();
  EXPECT_EQ(cache.admit(1), 0);
  EXPECT_EQ(cache.slot_of(0), kNone);
}

TEST(ExpertCache, ForgetsOldFavourites) {
  ExpertCache cache(10, 1);
  cache.admit(0);
  for (const int32_t key : {0, 1}) {
    for (int32_t step = 0; step < (key == 0 ? 1000 : 20); ++step) {
      cache.use(key, 100);
      cache.end_step();
    }
  }
  EXPECT_TRUE(cache.is_wanted(1));
}

// Returns the rows of the jobs that are copied.
std::vector<size_t> copied(const std::vector<std::pair<int32_t, int32_t>>& rows_and_nodes, const ExpertCosts& costs) {
  const std::vector<int32_t> rows(1000);
  std::vector<ExpertJob> jobs;
  jobs.reserve(rows_and_nodes.size());
  for (const auto& [count, node] : rows_and_nodes) jobs.push_back({.rows = std::span(rows).first(count), .node = node});
  const int32_t count = split_jobs(jobs, costs);
  EXPECT_TRUE(std::ranges::is_sorted(std::span(jobs).subspan(count), {}, &ExpertJob::node));
  std::vector<size_t> sizes;
  for (const ExpertJob& job : std::span(jobs).first(count)) sizes.push_back(job.rows.size());
  return sizes;
}

TEST(ExpertCosts, TheLinkAndTheCpuEndTogether) {
  const ExpertCosts costs{.copy = 3, .cpu = 1, .cpu_row = 0.1};
  EXPECT_EQ(copied({16, {1, 0}}, costs).size(), 4);
  EXPECT_THAT(copied({{1, 0}, {1, 0}}, costs), ElementsAre());
  EXPECT_THAT(copied({{1, 0}, {200, 0}, {2, 0}, {300, 0}}, costs), ElementsAre(300, 200));
  EXPECT_THAT(copied({{1, 1}, {5, 0}, {2, 1}, {1, 1}}, {.copy = 1, .cpu = 1, .nodes = 2}), ElementsAre(2));
}

TEST(ExpertCosts, AStepTakesAsLongAsItsSlowestSource) {
  const ExpertSet set{.layers = 10, .per_layer = 100, .chosen = 4};
  const ExpertCosts costs{.copy = 3, .cpu = 1, .cpu_row = 1e3, .disk = 10};
  EXPECT_NEAR(cold_seconds(set, {true, 500, 1000}, costs, 1), 20 * 0.75, 1e-6);
  EXPECT_NEAR(cold_seconds(set, {true, 500, 250}, costs, 1), 10 * 10, 1e-6);
  EXPECT_NEAR(cold_seconds(set, {true, 500, 1000}, costs, 1e4), 500 * 3, 1);
}

TEST(Numa, NodesHaveOnlyTheAllowedProcessors) {
  const test::TemporaryFolder root;
  const std::filesystem::path folder = root.path() / "sys/devices/system/node";
  const std::vector<int32_t> allowed = {1, 2, 3, 8, 9};
  EXPECT_THAT(numa_nodes(allowed, root.path()), ElementsAre(Field(&NumaNode::id, kNone)));

  for (const auto& [name, list] : {std::pair("node0", "0-1,8\n"), {"node1", "\n"}, {"node3", "2-7,9-10\n"}}) {
    std::filesystem::create_directories(folder / name);
    test::write_file(folder / name / "cpulist", list);
  }
  test::write_file(folder / "online", "0-1,3\n");
  const std::vector<NumaNode> nodes = numa_nodes(allowed, root.path());
  ASSERT_THAT(nodes, ElementsAre(Field(&NumaNode::id, 0), Field(&NumaNode::id, 3)));
  EXPECT_THAT(nodes[0].processors, ElementsAre(1, 8));
  EXPECT_THAT(nodes[1].processors, ElementsAre(2, 3, 9));
}

TEST(Numa, AThreadsOwnThreadsStayOnItsNode) {
  const NumaNode node{0, {allowed_processors().back()}};
  std::jthread([&] {
    run_on(node);
    std::jthread([&] { EXPECT_EQ(allowed_processors(), node.processors); });
  });
}

}  // namespace
}  // namespace moat

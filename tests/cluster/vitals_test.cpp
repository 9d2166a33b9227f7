#include "cluster/vitals.h"

#include <gmock/gmock.h>

namespace moat::cluster {
namespace {

using testing::ElementsAre;

Vitals after(const std::vector<Heartbeat>& beats, std::initializer_list<double> times) {
  Vitals vitals(static_cast<int32_t>(beats.size()));
  for (const double now : times) {
    for (int32_t rank = 0; rank < std::ssize(beats); ++rank) vitals.record(rank, beats[rank], now);
  }
  return vitals;
}

TEST(Vitals, RanksThatLoadOrIdleAreNeverStuck) {
  EXPECT_EQ(after({{}, {}}, {1, 1000}).seconds_stuck(1000), 0);
  EXPECT_EQ(after({{7, 7}, {7, 7}}, {1, 1000}).seconds_stuck(1000), 0);
}

TEST(Vitals, AStepIsTimedFromItsStartAndNotFromTheLastOne) {
  Vitals vitals = after({{7, 7}, {7, 7}}, {1, 2});
  vitals.record(0, {8, 7}, 1000);
  vitals.record(0, {8, 7}, 1003);
  EXPECT_EQ(vitals.seconds_stuck(1003), 3);
}

TEST(Vitals, AStepIsOpenUntilEveryRankHasEndedIt) { EXPECT_EQ(after({{8, 8}, {7, 7}}, {1, 50}).seconds_stuck(50), 49); }

TEST(Vitals, ALongStepThatKeepsExchangingIsNotStuck) {
  Vitals vitals = after({{8, 7}, {8, 7}}, {1});
  vitals.record(1, {.queued_steps = 8, .ended_steps = 7, .receipts = 1}, 900);
  EXPECT_EQ(vitals.seconds_stuck(901), 1);
}

TEST(Vitals, SilenceIsCountedForEachRank) {
  Vitals vitals = after({{}, {}}, {1});
  vitals.record(0, {}, 5);
  EXPECT_EQ(vitals.seconds_silent(0, 6), 1);
  EXPECT_EQ(vitals.seconds_silent(1, 6), 5);
}

TEST(Vitals, TheRankThatOthersWaitForIsNamed) {
  EXPECT_THAT(after({{8, 7, 0, true}, {8, 7, 0, false}, {7, 7, 0, true}}, {1}).laggards(), ElementsAre(1));
  EXPECT_THAT(after({{9, 7}, {9, 7}, {7, 7}}, {1}).laggards(), ElementsAre(2));
  EXPECT_THAT(after({{8, 8}, {8, 7}, {8, 7}}, {1}).laggards(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace moat::cluster

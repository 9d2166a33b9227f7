#include "engine/engine.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "engine/harness.h"

namespace moat {
namespace {

class BrokenExecutor final : public Executor {
 public:
  void submit(const StepPlan& /*plan*/) override { throw InternalError("the device fell off the bus"); }
  std::optional<StepResult> poll(bool /*wait*/) override { return std::nullopt; }
};

TEST(Engine, AFailedDeviceFailsEveryRequestNowAndLater) {
  Engine engine({.scheduler = {.pages = 8, .states = 1, .slots = 1, .max_context = 100, .max_prefill_rows = 10},
                 .executor = std::make_unique<BrokenExecutor>()});
  const Request request = test::text_request(5, 5);
  for (const Update& output : test::generate(engine, {request, request})) {
    EXPECT_EQ(output.finish, FinishReason::kEngineFailed);
  }
  EXPECT_EQ(engine.stats().failure, "the device fell off the bus");
  EXPECT_EQ(test::generate(engine, request).finish, FinishReason::kEngineFailed);
}

TEST(Engine, CancelledRequestsReturnAllTheyHeld) {
  const auto engine = start_engine(test::nano_options(), test::make_gpu_like_backend());
  for (int32_t i = 0; i < 10; ++i) {
    engine->submit(test::text_request(70, 900, i), [&engine](const Update& update) { engine->cancel(update.id); });
    engine->cancel(engine->submit(test::text_request(300, 700, i), [](const Update& /*update*/) {}));
  }
  EXPECT_EQ(test::generate(*engine, test::text_request(3, 40)).finish, FinishReason::kLength);

  const SchedulerStats stats = engine->stats().scheduler;
  EXPECT_EQ(stats.cancellations, 20);
  EXPECT_EQ(stats.free_pages + stats.cached_pages, stats.total_pages);
  EXPECT_EQ(stats.free_states + stats.cached_states, stats.total_states);
}

}  // namespace
}  // namespace moat

#include "engine/engine.h"

#include <gmock/gmock.h>

#include <future>
#include <semaphore>

#include "base/error.h"
#include "engine/harness.h"

namespace moat {
namespace {

class MasklessExecutor : public Executor {
 public:
  std::optional<ProposedTokens> poll_proposals(bool /*wait*/) override { return std::nullopt; }
  void apply_masks(const StepMasks& /*masks*/) override {}
  void start_transfer(Transfer /*transfer*/) override {}
  std::optional<TransferResult> poll_transfer() override { return std::nullopt; }
};

class BrokenExecutor final : public MasklessExecutor {
 public:
  void submit(const StepPlan& /*plan*/) override { throw InternalError("the device fell off the bus"); }
  std::optional<StepResult> poll(bool /*wait*/) override { return std::nullopt; }
};

// Each step draws token 777, once the test lets it end.
class HeldExecutor final : public MasklessExecutor {
 public:
  explicit HeldExecutor(std::counting_semaphore<>& permits) : permits_(&permits) {}
  void submit(const StepPlan& plan) override { sequences_ = plan.sequences.size(); }
  std::optional<StepResult> poll(bool /*wait*/) override {
    if (sequences_ == 0) return std::nullopt;
    permits_->acquire();
    return StepResult{.outcomes =
                          std::vector<Outcome>(std::exchange(sequences_, 0), {.token_count = 1, .tokens = {777}})};
  }

 private:
  std::counting_semaphore<>* permits_;
  size_t sequences_ = 0;
};

// Notes each submission in a diary that a listener also writes in.
class DiaryExecutor final : public MasklessExecutor {
 public:
  DiaryExecutor(std::string& diary, std::shared_future<void> start) : diary_(&diary), start_(std::move(start)) {}
  void submit(const StepPlan& plan) override {
    start_.wait();
    *diary_ += plan.sequences.back().kind == SequenceKind::kPrefill ? "prefill " : "decode ";
    sequences_.push_back(plan.sequences.size());
  }
  std::optional<StepResult> poll(bool /*wait*/) override {
    if (sequences_.empty()) return std::nullopt;
    StepResult result{.outcomes = std::vector<Outcome>(sequences_.front(), {.token_count = 1})};
    sequences_.pop_front();
    return result;
  }

 private:
  std::string* diary_;
  std::shared_future<void> start_;
  std::deque<size_t> sequences_;
};

int64_t flush(Generator& engine) {
  const auto freed = std::make_shared<std::promise<int64_t>>();
  engine.flush_cache([freed](int64_t pages) { freed->set_value(pages); });
  return freed->get_future().get();
}

TEST(Engine, AStalledStepIsReportedWithoutItsTokensUntilItEnds) {
  constexpr double kStallSeconds = 0.01;
  std::counting_semaphore<> permits(0);
  std::promise<double> queue_seconds;
  testing::internal::CaptureStderr();
  {
    Engine engine({.scheduler = {.pages = 8, .states = 1, .slots = 1, .max_context = 100, .max_prefill_rows = 10},
                   .executor = std::make_unique<HeldExecutor>(permits),
                   .stall_seconds = kStallSeconds});
    engine.submit({.prompt = {31337, 31337, 31337}, .max_tokens = 2}, [](const Update& /*update*/) {});
    engine.submit({.prompt = {31337}, .max_tokens = 1},
                  [&](const Update& update) { queue_seconds.set_value(update.queue_seconds); });
    permits.release();
    while (engine.list_requests()[0].output_tokens == 0 || engine.stats().stall.empty()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    using testing::_;
    using testing::FieldsAre;
    EXPECT_THAT(engine.list_requests(), testing::ElementsAre(FieldsAre(RequestId{1}, true, 3, 2, 3, 1, 1, _),
                                                             FieldsAre(RequestId{2}, false, 1, 1, 0, 0, 0, _)));
    const double waited_seconds = engine.list_requests()[1].age_seconds;
    permits.release(2);
    EXPECT_GE(queue_seconds.get_future().get(), waited_seconds);
    flush(engine);  // which comes after the step's end
    EXPECT_EQ(engine.stats().stall + engine.stats().failure, "");
    EXPECT_TRUE(engine.list_requests().empty());
  }
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, testing::HasSubstr("plan in flight: 1 sequences decode in 1 rows"));
  EXPECT_THAT(log, testing::HasSubstr("sequence 2: waiting"));
  EXPECT_THAT(log, testing::Not(testing::HasSubstr("31337")));
}

TEST(Engine, ResultsAreDeliveredBeforePrefillIsLaunchedButDecodingRunsAhead) {
  std::string diary;
  std::promise<void> start;
  std::promise<void> end;
  Engine engine({.scheduler = {.pages = 8, .states = 0, .slots = 2, .max_context = 100, .max_prefill_rows = 10},
                 .executor = std::make_unique<DiaryExecutor>(diary, start.get_future()),
                 .most_in_flight = 2});
  engine.submit({.prompt = {1}, .max_tokens = 4}, [&](const Update& update) {
    diary += "token ";
    if (update.finish) end.set_value();
  });
  while (engine.stats().scheduler.running == 0) std::this_thread::yield();
  engine.submit({.prompt = std::vector<TokenId>(20), .max_tokens = 0}, [](const Update& /*update*/) {});
  start.set_value();
  end.get_future().wait();
  EXPECT_EQ(diary, "prefill token prefill token prefill decode token token ");
}

TEST(Engine, AFlushEmptiesTheCache) {
  const auto engine = start_engine(test::nano_options(), test::make_gpu_like_backend());
  const Request request = test::text_request(140, 1);
  test::generate(*engine, request);
  EXPECT_EQ(test::generate(*engine, request).cached_tokens, 128);
  EXPECT_EQ(flush(*engine), 2);
  const SchedulerStats stats = engine->stats().scheduler;
  EXPECT_EQ(stats.free_pages, stats.total_pages);
  EXPECT_EQ(stats.free_states, stats.total_states);
  EXPECT_EQ(test::generate(*engine, request).cached_tokens, 0);
}

TEST(Engine, AFailedDeviceFailsEveryRequestNowAndLater) {
  Engine engine({.scheduler = {.pages = 8, .states = 1, .slots = 1, .max_context = 100, .max_prefill_rows = 10},
                 .executor = std::make_unique<BrokenExecutor>()});
  const Request request = test::text_request(5, 5);
  for (const Update& output : test::generate(engine, {request, request})) {
    EXPECT_EQ(output.finish, FinishReason::kEngineFailed);
  }
  EXPECT_EQ(engine.stats().failure, "the device fell off the bus");
  EXPECT_EQ(test::generate(engine, request).finish, FinishReason::kEngineFailed);
  EXPECT_EQ(flush(engine), 0);
  EXPECT_TRUE(engine.list_requests().empty());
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
  EXPECT_TRUE(engine->list_requests().empty());
  EXPECT_EQ(stats.free_pages + stats.cached_pages, stats.total_pages);
  EXPECT_EQ(stats.free_states + stats.cached_states, stats.total_states);
}

}  // namespace
}  // namespace moat

#include <gtest/gtest.h>

#include <deque>

#include "test_client.h"

namespace moat::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kComplete = "/v1/completions";
constexpr const char* kWhole = R"({"prompt":"abcd","max_tokens":4000})";
constexpr const char* kStream = R"({"prompt":"abcd","max_tokens":4000,"stream":true})";
constexpr const char* kPrompt = R"({"prompt":"a"})";

Update last_update() { return {.tokens = script("z"), .finish = FinishReason::kLength}; }

// For what the server learns of a moment after the client has done it.
bool soon_gives(int status, const std::function<Received()>& ask) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (ask().status != status) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

TEST(Queue, RefusesAtOnceWhenFullAndCountsOnlyThoseThatWait) {
  const TestServer test = server_with({.limits = {.max_waiting_sequences = 2}});
  Connection first(test.port);
  first.post(kComplete, R"({"prompt":"a","n":2})");
  test.engine->request(1);
  for (const char* body : {kWhole, kStream}) {
    const Received refused = test.post(kComplete, body);
    EXPECT_TRUE(refused.status == 429 && has(refused.body, "queue_full")) << refused.body;
    EXPECT_EQ(refused.field("Retry-After"), "1");
  }
  EXPECT_EQ(test.get("/health").status, 200);

  test.engine->set_stats({.scheduler = {.running = 1}});
  Connection second(test.port);
  second.post(kComplete, kWhole);
  test.engine->request(2);
  EXPECT_EQ(test.post(kComplete, kWhole).status, 429);
  EXPECT_EQ(test.engine->requests(), 3U);
}

TEST(Queue, APlaceComesBackHoweverARequestEnds) {
  for (const JobLimits limits : {JobLimits{.max_waiting_sequences = 1}, JobLimits{.max_prompt_tokens = 4}}) {
    const TestServer test = server_with({.limits = limits});
    for (size_t ending = 0; ending < 4; ++ending) {
      Connection connection(test.port);
      connection.post(kComplete, kWhole);
      test.engine->request(ending);
      ASSERT_EQ(test.post(kComplete, kWhole).status, 429);
      if (ending == 0) test.engine->send(ending, last_update());
      if (ending == 1) test.engine->send(ending, {.finish = FinishReason::kNonFinite});
      if (ending == 2) test.post("/abort_request", R"({"abort_all":true})");
      if (ending < 3) connection.receive();
    }
    ASSERT_TRUE(test.engine->is_cancelled_soon(3));
    test.engine->tokens = script("$");
    EXPECT_TRUE(soon_gives(200, [&] { return test.post(kComplete, kWhole); }));
  }
}

TEST(ConnectionLimit, RefusesClientsButNotProbes) {
  const TestServer test({.max_connections = 2, .crowded_timeout = kPatience});
  std::deque<Connection> held;
  for (size_t i = 0; i < 2; ++i) {
    held.emplace_back(test.port).post(kComplete, kStream);
    test.engine->request(i);
  }
  const Received refused = test.post("/tokenize", kPrompt);
  EXPECT_TRUE(refused.status == 429 && has(refused.body, "too_many_connections")) << refused.body;
  for (const char* path : {"/health", "/metrics", "/requests"}) {
    const Received received = test.get(path);
    EXPECT_TRUE(received.status == 200 && received.field("Connection") == "close") << path;
  }
  held.pop_front();
  EXPECT_TRUE(soon_gives(200, [&] { return test.post("/tokenize", kPrompt); }));
}

TEST(ConnectionLimit, SilentConnectionsMakeWayAndWaitingOnesDoNot) {
  const TestServer test({.max_connections = 2, .crowded_timeout = 400ms});
  Connection waiting(test.port);
  waiting.post(kComplete, kWhole);
  test.engine->request(0);
  EXPECT_EQ(Connection(test.port).read_to_end(), "");
  test.engine->send(0, last_update());
  EXPECT_EQ(waiting.receive().status, 200);
}

TEST(Bodies, ShareABudgetThatShortOnesAreExemptFrom) {
  const TestServer test({.max_total_body_bytes = 500 * kKiB});
  const std::string large = kPrompt + std::string(200 * kKiB, ' ');
  Connection hog(test.port);
  hog.send("POST /tokenize HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n");
  EXPECT_EQ(test.post("/tokenize", large).status, 200);
  hog.send(std::string(600 * kKiB, ' '));
  EXPECT_TRUE(soon_gives(429, [&] { return test.post("/tokenize", large); }));
  EXPECT_EQ(test.post("/tokenize", kPrompt).status, 200);
  hog.close();
  EXPECT_TRUE(soon_gives(200, [&] { return test.post("/tokenize", large); }));
}

TEST(WholeReplies, AreBoundedAndStreamsAreNot) {
  const TestServer test = server_with({.limits = {.max_whole_reply_bytes = 20 * kKiB}});
  test.engine->tokens = script(std::string(100, 'x') + "$");
  const auto body = [](const char* more) { return fmt::format(R"({{"prompt":"a","max_tokens":200{}}})", more); };
  const Received refused = test.post(kComplete, body(R"(,"logprobs":20)"));
  EXPECT_TRUE(refused.status == 400 && has(refused.body, "reply_too_large")) << refused.body;
  EXPECT_TRUE(test.engine->is_cancelled_soon(0));
  EXPECT_EQ(test.post(kComplete, body(R"(,"n":100)")).status, 400);
  EXPECT_EQ(test.post(kComplete, body("")).status, 200);
  EXPECT_TRUE(has(test.post(kComplete, body(R"(,"logprobs":20,"stream":true)")).body, R"("finish_reason":"stop")"));
}

}  // namespace
}  // namespace moat::test

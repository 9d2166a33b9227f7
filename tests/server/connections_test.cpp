#include <gtest/gtest.h>

#include <future>

#include "test_client.h"

namespace moat::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kComplete = "/v1/completions";
constexpr const char* kWhole = R"({"prompt":"a","max_tokens":4000})";
constexpr const char* kStream = R"({"prompt":"a","max_tokens":4000,"stream":true,"skip_special_tokens":false})";
constexpr const char* kHealth = "GET /health HTTP/1.1\r\n\r\n";

Update last_update() { return {.tokens = script("z"), .finish = FinishReason::kLength}; }

// Far more than the kernel's socket buffers hold.
void flood(ScriptedGenerator& engine, size_t number) {
  constexpr TokenId kLongToken = 300;  // a control token, spelled in 22 bytes
  for (int i = 0; i < 64 && !engine.is_cancelled(number); ++i)
    engine.send(number, {.tokens = std::vector(8192, kLongToken)});
}

TEST(Connections, ServeRequestsInTurnEvenIfSentTogether) {
  const TestServer test;
  Connection connection(test.port);
  connection.post(kComplete, kStream);
  test.engine->request(0);
  connection.send(post_bytes("/tokenize", R"({"prompt":"ab"})") + "HEAD /health HTTP/1.1\r\n\r\n" + kHealth);
  test.engine->send(0, last_update());
  EXPECT_EQ(connection.receive().events().size(), 2U);
  EXPECT_TRUE(has(connection.receive().body, "[97,98]"));
  EXPECT_TRUE(has(connection.read_through("\r\n\r\n"), "200 OK"));
  EXPECT_TRUE(connection.receive().head.starts_with("HTTP/1.1 200"));
}

TEST(Connections, TakeABodyInPiecesAfterAskingForIt) {
  const TestServer test;
  Connection connection(test.port);
  connection.send("POST /detokenize HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(connection.read_through("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  for (const char byte : std::string("a\r\n{\"tokens\":\r\n5\r\n[97]}\r\n0\r\n\r\n")) connection.send({&byte, 1});
  EXPECT_EQ(connection.receive().body, R"({"prompt":"a"})");
}

TEST(Connections, StreamToAnHttp10ClientWithoutChunks) {
  const TestServer test;
  test.engine->tokens = script("x$");
  Connection connection(test.port);
  std::string request = post_bytes(kComplete, kStream);
  connection.send(request.replace(request.find("1.1"), 3, "1.0"));
  connection.read_through("\r\n\r\n");
  const std::string body = connection.read_to_end();
  EXPECT_TRUE(body.starts_with("data: {") && body.ends_with("data: [DONE]\n\n")) << body;
}

TEST(Connections, RefuseWhatIsTooLargeOrNotHttp) {
  const TestServer test({.max_body_bytes = 1000});
  const auto status = [&](const std::string& bytes) {
    Connection connection(test.port);
    connection.send(bytes);
    const Received received = connection.receive();
    EXPECT_TRUE(has(received.body, R"({"error":{"message":")"));
    EXPECT_EQ(connection.read_to_end(), "");
    return received.status;
  };
  EXPECT_EQ(status("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 1001\r\n\r\n"), 413);
  EXPECT_EQ(status(post_bytes("/tokenize", std::string(8 * kMiB, ' '))), 413);
  EXPECT_EQ(status("POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3e9\r\n"), 413);
  EXPECT_EQ(status("GET /health HTTP/1.1\r\nX: " + std::string(200 * kKiB, 'x')), 431);
  EXPECT_EQ(status("POST /tokenize HTTP/1.1\r\nContent-Length: -1\r\n\r\n"), 400);
  EXPECT_EQ(status("\x16\x03\x01 hello\r\n\r\n"), 400);
  EXPECT_EQ(test.get("/health").status, 200);
}

TEST(Connections, ThatStallAreClosed) {
  const TestServer test({.stall_timeout = 40ms});
  for (const char* bytes : {"", "GET /hea", "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"}) {
    Connection connection(test.port);
    connection.send(bytes);
    EXPECT_EQ(connection.read_to_end(), "");
  }
}

TEST(Connections, ThatWaitForTheModelAreKeptAlive) {
  const TestServer test({.stall_timeout = 400ms, .heartbeat_interval = 100ms});
  Connection connection(test.port);
  connection.post(kComplete, kStream);
  for (int beat = 0; beat < 6; ++beat) connection.read_through(": keep-alive\n\n");
  test.engine->send(0, last_update());
  connection.read_through("[DONE]");
  EXPECT_FALSE(test.engine->is_cancelled(0));
}

TEST(Disconnects, CancelEveryChoiceWhetherQueuedOrRunning) {
  const TestServer test;
  size_t submitted = 0;
  for (const char* members : {R"("stream":false)", R"("stream":true)"}) {
    for (const char* text : {"", "abc"}) {
      for (const char* next_request : {"", kHealth}) {
        test.engine->tokens = script(text);
        Connection connection(test.port);
        connection.post(kComplete, fmt::format(R"({{"prompt":"a","n":2,{}}})", members));
        test.engine->request((submitted += 2) - 1);
        connection.send(next_request);
        connection.close();
        EXPECT_TRUE(test.engine->is_cancelled_soon(submitted - 2) && test.engine->is_cancelled_soon(submitted - 1));
        test.engine->send(submitted - 1, last_update());
      }
    }
  }
}

TEST(Disconnects, BeforeTheRequestIsSubmittedLeaveNothingRunning) {
  const TestServer test;
  for (int i = 0; i < 100; ++i) Connection(test.port).post(kComplete, i % 2 == 0 ? kWhole : kStream);
  EXPECT_EQ(test.post("/tokenize", R"({"prompt":"a"})").status, 200);
  for (size_t number = 0; number < test.engine->requests(); ++number)
    ASSERT_TRUE(test.engine->is_cancelled_soon(number));
}

TEST(Disconnects, AfterTheFinishDoNothing) {
  const TestServer test;
  test.engine->tokens = script("x$");
  for (int i = 0; i < 3; ++i) EXPECT_EQ(test.post(kComplete, kWhole).status, 200);
  EXPECT_FALSE(test.engine->is_cancelled(0));
}

TEST(SlowReaders, AreDroppedPastTheBacklogAndHoldUpNobody) {
  const TestServer test({.max_backlog_bytes = 256 * kKiB});
  Connection slow(test.port);
  slow.post(kComplete, kStream);
  test.engine->request(0);
  Connection other(test.port);
  other.post(kComplete, kWhole);
  flood(*test.engine, 0);
  test.engine->send(1, last_update());
  EXPECT_EQ(other.receive().status, 200);
  EXPECT_TRUE(test.engine->is_cancelled_soon(0));
}

TEST(SlowReaders, AreDroppedWhenTheyReadNothing) {
  const TestServer test({.max_backlog_bytes = kGiB, .stall_timeout = 400ms});
  Connection slow(test.port);
  slow.post(kComplete, kStream);
  flood(*test.engine, 0);
  EXPECT_TRUE(test.engine->is_cancelled_soon(0));
}

TEST(Lifetime, HealthTellsLoadingFromFailed) {
  const TestServer test({}, false);
  const auto is_unavailable = [](const Received& received, std::string_view why) {
    return received.status == 503 && has(received.body, why);
  };
  EXPECT_TRUE(is_unavailable(test.get("/health"), R"("code":"loading")"));
  EXPECT_TRUE(is_unavailable(test.post(kComplete, kWhole), R"("code":"loading")"));
  test.server->attach({.names = {"nano"}, .generator = test.engine, .text = nano_text()});
  EXPECT_EQ(test.get("/health").status, 200);

  test.engine->ending = FinishReason::kEngineFailed;
  EXPECT_TRUE(is_unavailable(test.post(kComplete, kWhole), R"("code":"engine_failed")"));
  test.engine->set_stats({.failure = "the device is lost"});
  EXPECT_TRUE(is_unavailable(test.get("/health"), "the device is lost"));
  EXPECT_EQ(test.get("/metrics").status, 200);
}

TEST(Lifetime, APortInUseFailsWithTheRemedy) {
  const TestServer test;
  try {
    const Server second({.port = test.port});
    FAIL();
  } catch (const InputError& error) {
    EXPECT_TRUE(has(error.what(), "is in use") && has(error.what(), "--port")) << error.what();
  }
}

TEST(Lifetime, DrainingFinishesRunningRequestsAndRefusesNewOnes) {
  const TestServer test;
  Connection running(test.port);
  running.post(kComplete, kWhole);
  test.engine->request(0);
  std::promise<void> has_begun;
  std::once_flag once;
  auto drained = std::async(std::launch::async, [&] {
    test.server->drain(kPatience, [&] {
      std::call_once(once, [&] { has_begun.set_value(); });
      return false;
    });
  });
  has_begun.get_future().wait();
  EXPECT_TRUE(has(test.post(kComplete, kWhole).body, "shutting_down"));
  EXPECT_EQ(test.get("/health").status, 503);
  test.engine->send(0, last_update());
  EXPECT_EQ(running.receive().status, 200);
  drained.get();
}

TEST(Lifetime, RequestsPastTheDeadlineGetAnError) {
  const TestServer test;
  Connection running(test.port);
  running.post(kComplete, kStream);
  test.engine->request(0);
  test.server->drain(20ms, [] { return false; });
  EXPECT_TRUE(has(running.receive().events().at(0), "shutting_down"));
  EXPECT_TRUE(test.engine->is_cancelled_soon(0));
}

TEST(Lifetime, AnUpdateMayComeAfterTheServerIsGone) {
  TestServer test;
  Connection running(test.port);
  running.post(kComplete, kStream);
  test.engine->request(0);
  test.server.reset();
  EXPECT_TRUE(test.engine->is_cancelled(0));
  test.engine->send(0, last_update());
}

}  // namespace
}  // namespace moat::test

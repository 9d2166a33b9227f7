#include <gtest/gtest.h>

#include "test_client.h"

namespace moat::test {
namespace {

constexpr const char* kComplete = "/v1/completions";
constexpr const char* kWhole = R"({"prompt":"a"})";
constexpr const char* kStream = R"({"prompt":"a","stream":true})";

std::string abort(const TestServer& test, std::string_view id) {
  return test.post("/abort_request", fmt::format(R"({{"rid":"{}"}})", id)).body;
}

TEST(RequestIds, AreInEveryHeadAndAreTheRepliesOwn) {
  const TestServer test;
  test.engine->tokens = script("x$");
  std::set<std::string> ids;
  for (const char* body : {kWhole, kWhole, kStream}) {
    const Received received = test.post(kComplete, body);
    EXPECT_TRUE(has(received.body, fmt::format(R"("id":"{}")", received.field("X-Request-Id")))) << received.head;
    ids.insert(received.field("X-Request-Id"));
  }
  for (const Received& received : {test.get("/health"), test.get("/nowhere"), test.post(kComplete, "{")}) {
    ids.insert(received.field("X-Request-Id"));
  }
  EXPECT_TRUE(ids.size() == 6 && !ids.contains(""));
}

TEST(RequestIds, AClientsOwnIsReturnedIfItIsFitForALog) {
  const TestServer test;
  const auto returned = [&](const std::string& id) {
    return test.ask("GET /health", "x-request-id: " + id + "\r\n").field("X-Request-Id");
  };
  EXPECT_EQ(returned("trace:1/a-B_2"), "trace:1/a-B_2");
  for (const std::string& id : std::vector<std::string>{"", "a status=200", "a\"", "\xff", std::string(129, 'a')}) {
    EXPECT_TRUE(returned(id).starts_with("req-")) << id;
  }
}

TEST(Aborts, EndTheNamedRequestAloneWithAnError) {
  const TestServer test;
  Connection whole(test.port);
  whole.send(post_bytes(kComplete, kWhole)
                 .insert(std::string_view("POST /v1/completions HTTP/1.1\r\n").size(), "X-Request-Id: mine\r\n"));
  test.engine->request(0);
  Connection stream(test.port);
  stream.post(kComplete, kStream);
  const std::string id = Received{.head = stream.read_through("\r\n\r\n")}.field("X-Request-Id");

  EXPECT_EQ(abort(test, id.substr(0, 8)), R"({"aborted":0})");
  EXPECT_EQ(abort(test, id), R"({"aborted":1})");
  EXPECT_TRUE(has(stream.read_through("[DONE]"), R"("code":"aborted")"));
  EXPECT_TRUE(test.engine->is_cancelled(1) && !test.engine->is_cancelled(0));
  EXPECT_EQ(abort(test, id), R"({"aborted":0})");
  for (const char* body : {"{}", R"({"rid":""})", R"({"rid":"mine","abort_all":true})", R"({"id":"mine"})", ""}) {
    EXPECT_EQ(test.post("/abort_request", body).status, 400) << body;
  }
  EXPECT_EQ(abort(test, "mine"), R"({"aborted":1})");
  EXPECT_EQ(whole.receive().status, 409);
}

TEST(Health, FailsDuringAStallAndRecovers) {
  const TestServer test;
  test.engine->tokens = script("x");
  test.engine->set_stats({.stall = "a step has run for 31 s"});
  for (const char* path : {"/health", "/health_generate"}) {
    const Received received = test.get(path);
    EXPECT_TRUE(received.status == 503 && has(received.body, "engine_stalled") && has(received.body, "31 s"));
  }
  EXPECT_EQ(test.get("/requests").status, 200);
  test.engine->set_stats({});
  EXPECT_EQ(test.get("/health").status, 200);
}

TEST(Health, GenerateNeedsASoundToken) {
  const TestServer test;
  test.engine->tokens = script("xyz");
  EXPECT_EQ(test.get("/health_generate").status, 200);
  EXPECT_EQ(test.engine->request(0).max_tokens, 1);
  test.engine->tokens.clear();
  test.engine->ending = FinishReason::kNonFinite;
  EXPECT_EQ(test.get("/health_generate").status, 500);
}

TEST(Version, IsKnownWhileLoading) {
  EXPECT_TRUE(TestServer({}, false).get("/version").body.starts_with(R"({"version":")"));
}

TEST(QueueTime, IsSampledOnceForEachChoice) {
  const TestServer test;
  Connection connection(test.port);
  connection.post(kComplete, kWhole);
  test.engine->send(0, {.tokens = script("x"), .queue_seconds = 3});
  test.engine->send(0, {.tokens = script("y"), .queue_seconds = 3, .finish = FinishReason::kLength});
  connection.receive();
  EXPECT_TRUE(has(test.get("/metrics").body, "moat:request_queue_time_seconds_sum{model_name=\"nano\"} 3\n"));
}

}  // namespace
}  // namespace moat::test

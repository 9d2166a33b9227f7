#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "server/load_log.h"
#include "test_client.h"

namespace moat::test {
namespace {

using nlohmann::json;

constexpr const char* kChat = "/v1/chat/completions";
constexpr const char* kComplete = "/v1/completions";
constexpr const char* kCallStart = R"({call tool="write" index="1"|{argument key="text" type="string"|)";
constexpr const char* kCallEnd = "}argument|}call|";

std::string chat(std::string_view members = R"("n":1)") {
  return fmt::format(R"({{"messages":[{{"role":"user","content":"Hi"}}],{}}})", members);
}

std::string streamed(std::string body) {
  return body.insert(1, R"("stream":true,"stream_options":{"include_usage":true},)");
}

std::vector<json> chunks_of(const Received& received) {
  std::vector<std::string> events = received.events();
  ensure(!events.empty() && events.back() == "[DONE]", "the stream has no end: {}", received.body);
  events.pop_back();
  std::vector<json> chunks;
  chunks.reserve(events.size());
  for (const std::string& event : events) chunks.push_back(json::parse(event));
  return chunks;
}

// As a client adds up a stream: strings and lists grow, and entries with an index are merged.
void merge(json& sum, const json& part) {
  if (part.is_object()) {
    for (const auto& [key, value] : part.items()) merge(sum[key == "delta" ? "message" : key], value);
  } else if (part.is_array()) {
    if (sum.is_null()) sum = json::array();
    for (const json& item : part)
      item.contains("index") ? merge(sum[item["index"].get<size_t>()], item) : sum.push_back(item);
  } else if (!part.is_null()) {
    sum = sum.is_string() ? json(sum.get<std::string>() + part.get<std::string>()) : part;
  }
}

// Less what may differ between a stream and a whole reply.
json comparable(json choices) {
  for (json& choice : choices) {
    if (!choice.contains("message")) continue;
    json& message = choice["message"];
    if (message["content"].is_null()) message["content"] = "";
    if (message["reasoning_content"].is_null()) message.erase("reasoning_content");
    if (!message.contains("tool_calls")) continue;
    for (json& call : message["tool_calls"]) call = call["function"];
  }
  return choices;
}

class Replies : public testing::Test {
 protected:
  // The whole reply, after checking that it and the stream are the same at any step size.
  json reply(const char* path, const std::string& body, std::string_view text) {
    engine_.tokens = script(text);
    json whole;
    for (const int step : {1, 2, 3, 8, 1000}) {
      engine_.steps = {step};
      const json now = json::parse(test_.post(path, body).body);
      if (whole.is_null()) whole = now;
      const std::vector<json> chunks = chunks_of(test_.post(path, streamed(body)));
      json joined;
      for (const json& chunk : chunks) merge(joined, chunk.at("choices"));
      EXPECT_EQ(comparable(now.at("choices")), comparable(whole.at("choices"))) << "steps of " << step;
      EXPECT_EQ(comparable(joined), comparable(whole.at("choices"))) << "steps of " << step;
      EXPECT_EQ(now.at("usage"), whole.at("usage"));
      EXPECT_EQ(chunks.back().at("usage"), whole.at("usage"));
    }
    return whole;
  }

  TestServer test_;
  ScriptedGenerator& engine_ = *test_.engine;
};

TEST_F(Replies, AChatHasReasoningContentAndUsage) {
  engine_.cached_tokens = 64;
  json whole = reply(kChat, chat(R"("model":"alias")"), "why}think|{response|\"hé\"\n~}response|}message|$");
  EXPECT_EQ(whole["choices"], json::parse(R"([{"index":0,"logprobs":null,"finish_reason":"stop",
      "message":{"role":"assistant","reasoning_content":"why","content":"\"hé\"\n\ufffd"}}])"));
  EXPECT_EQ(whole["model"], "alias");
  EXPECT_EQ(whole["object"], "chat.completion");
  const size_t prompt = engine_.request(0).prompt.size();
  EXPECT_EQ(whole["usage"], (json{{"prompt_tokens", prompt},
                                  {"completion_tokens", 47},
                                  {"total_tokens", prompt + 47},
                                  {"prompt_tokens_details", {{"cached_tokens", 64}}}}));
}

TEST_F(Replies, ToolCallIdsAreUniqueAcrossCallsAndTurns) {
  const std::string text = fmt::format("{{tools|{0}a\"{1}{0}b{1}}}tools|}}message|$", kCallStart, kCallEnd);
  std::set<std::string> ids;
  for (int turn = 0; turn < 2; ++turn) {
    json choice = reply(kChat, chat(), text)["choices"][0];
    EXPECT_EQ(choice["finish_reason"], "tool_calls");
    EXPECT_EQ(choice["message"]["tool_calls"][0]["function"],
              (json{{"name", "write"}, {"arguments", R"({"text":"a\""})"}}));
    for (const json& call : choice["message"]["tool_calls"]) ids.insert(call["id"].get<std::string>());
  }
  EXPECT_EQ(ids.size(), 4U);
}

TEST_F(Replies, ACallIsStreamedWhileItIsWritten) {
  engine_.tokens = script(std::string("{tools|") + kCallStart);
  Connection connection(test_.port);
  connection.post(kChat, streamed(chat()));
  EXPECT_NE(connection.read_through(R"("name":"write")").find(R"("id":"call)"), std::string::npos);
  engine_.send(0, {.tokens = script("line\n")});
  connection.read_through(R"("arguments":"line\\n")");
}

TEST_F(Replies, ChatScoresEndAtTheStop) {
  json choice = reply(
      kChat, chat(R"("reasoning_effort":"none","stop":"b","logprobs":true,"top_logprobs":1,"return_token_ids":true)"),
      "~bcd")["choices"][0];
  EXPECT_EQ(choice["token_ids"], json::parse("[255,98]"));
  EXPECT_EQ(choice["logprobs"], json::parse(R"({"content":[
      {"token":"bytes:\\xff","logprob":-31.875,"bytes":[255],"top_logprobs":[{"token":"\u0001","logprob":-0.125,"bytes":[1]}]},
      {"token":"b","logprob":-12.25,"bytes":[98],"top_logprobs":[{"token":"\u0001","logprob":-0.125,"bytes":[1]}]}]})"));
  EXPECT_TRUE(engine_.is_cancelled(0));
}

TEST_F(Replies, AnEchoScoresThePromptFromItsSecondToken) {
  json choice = reply(kComplete, R"({"prompt":"éP","echo":true,"logprobs":1,"max_tokens":2})", "\x01xy")["choices"][0];
  EXPECT_EQ(choice["text"], "éP\x01x");
  EXPECT_EQ(choice["logprobs"], json::parse(R"({"tokens":["bytes:\\xc3","bytes:\\xa9","P","\u0001","x"],
      "token_logprobs":[null,-21.125,-10.0,-0.125,-15.0],"text_offset":[0,0,1,2,3],
      "top_logprobs":[null,{"\u0001":-0.125,"bytes:\\xa9":-21.125},{"\u0001":-0.125,"P":-10.0},{"\u0001":-0.125},
                      {"\u0001":-0.125,"x":-15.0}]})"));
}

TEST_F(Replies, APromptCanBeScoredWithNoOutput) {
  json whole = reply(kComplete, R"({"prompt":[[80],[80,88]],"echo":true,"logprobs":0,"max_tokens":0})", "x");
  EXPECT_EQ(whole["choices"][0]["logprobs"]["token_logprobs"], json::parse("[null]"));
  EXPECT_EQ(whole["choices"][1]["logprobs"]["token_logprobs"], json::parse("[null,-11.0]"));
  EXPECT_EQ(whole["choices"][1]["finish_reason"], "length");
  EXPECT_EQ(whole["usage"]["completion_tokens"], 0);
}

TEST_F(Replies, ChoicesAreOrderedByPromptWhichCountsOnce) {
  engine_.cached_tokens = 1;
  json whole = reply(kComplete, R"({"prompt":["ab","cde"],"n":2,"echo":true})", "x$");
  for (int index = 0; index < 4; ++index) EXPECT_EQ(whole["choices"][index]["text"], index < 2 ? "abx" : "cdex");
  EXPECT_EQ(whole["usage"], json::parse(R"({"prompt_tokens":5,"completion_tokens":8,"total_tokens":13,
      "prompt_tokens_details":{"cached_tokens":2}})"));
}

TEST_F(Replies, AnImpossibleTokenStillScoresAsJson) {
  Connection connection(test_.port);
  connection.post(kComplete, R"({"prompt":"a","logprobs":0})");
  engine_.send(0, {.tokens = {'x'}, .scores = {{.logprob = -INFINITY}}, .finish = FinishReason::kLength});
  EXPECT_EQ(json::parse(connection.receive().body)["choices"][0]["logprobs"]["token_logprobs"][0], -9999);
}

TEST_F(Replies, NonFiniteLogitsFailThatRequestAlone) {
  Connection bystander(test_.port);
  bystander.post(kComplete, R"({"prompt":"a"})");
  engine_.request(0);

  engine_.tokens = script("ab");
  engine_.ending = FinishReason::kNonFinite;
  const Received whole = test_.post(kComplete, R"({"prompt":"a","n":2})");
  EXPECT_EQ(whole.status, 500);
  EXPECT_EQ(json::parse(whole.body)["error"]["code"], "non_finite_logits");
  EXPECT_TRUE(engine_.is_cancelled_soon(2));
  const std::vector<json> chunks = chunks_of(test_.post(kComplete, streamed(R"({"prompt":"a"})")));
  ASSERT_EQ(chunks.size(), 3U);
  EXPECT_EQ(chunks[2], json::parse(whole.body));

  engine_.send(0, {.tokens = script("ok"), .finish = FinishReason::kLength});
  EXPECT_EQ(json::parse(bystander.receive().body)["choices"][0]["text"], "ok");
}

TEST_F(Replies, ErrorsHaveOpenAisShape) {
  const Received bad = test_.post(kComplete, R"({"prompt":"a","stream":true,"top_p":"\"\n"})");
  EXPECT_EQ(bad.status, 400);
  json error = json::parse(bad.body)["error"];
  EXPECT_EQ(error.erase("message"), 1U);
  EXPECT_EQ(error, json::parse(R"({"type":"invalid_request_error","param":"top_p","code":null})"));
  for (const char* body :
       {"", "{", "[]", "null", "{\"prompt\":\"\xff\"}", R"({"prompt":"\ud800"})", R"({"top_p":1e999})"}) {
    const Received malformed = test_.post(kComplete, body);
    EXPECT_EQ(malformed.status, 400) << body;
    EXPECT_TRUE(json::accept(malformed.body)) << body;
  }
  EXPECT_EQ(json::parse(test_.get("/\xff\"").body)["error"]["type"], "invalid_request_error");
  EXPECT_EQ(test_.get("/v2").status, 404);
  EXPECT_EQ(test_.get(kChat).status, 405);
  EXPECT_EQ(engine_.requests(), 0U);
}

TEST_F(Replies, ModelsSaysWhenItIsARehearsal) {
  EXPECT_EQ(json::parse(test_.get("/v1/models?x=1").body)["data"][0]["rehearsal"], false);
  engine_.info.is_rehearsal = true;
  json model = json::parse(test_.get("/v1/models").body)["data"][1];
  EXPECT_EQ(model["id"], "alias");
  EXPECT_EQ(model["rehearsal"], true);
  EXPECT_EQ(model["max_model_len"], kContext);
}

TEST_F(Replies, MetricsHaveEngineFiguresAndLatencies) {
  const auto has = [&](std::string_view line) { return test_.get("/metrics").body.find(line) != std::string::npos; };
  EXPECT_TRUE(has("\nmoat:spec_decode_num_drafts_total{model_name=\"nano\"} 0\n"));
  engine_.set_stats(
      {.scheduler = {.total_pages = 8, .free_pages = 4, .cached_pages = 2, .verify_rounds = 7}, .decode_seconds = 1.5});
  engine_.tokens = script("abcde$");
  engine_.steps = {2};
  test_.post(kComplete, R"({"prompt":"a"})");
  for (const char* line :
       {"spec_decode_num_drafts_total{model_name=\"nano\"} 7\n", "kv_cache_usage_perc{model_name=\"nano\"} 0.25\n",
        "decode_seconds_total{model_name=\"nano\"} 1.5\n", "time_to_first_token_seconds_count{model_name=\"nano\"} 1\n",
        "inter_token_latency_seconds_count{model_name=\"nano\"} 2\n", "replaced_kernels{model_name=\"nano\"} 0\n",
        "request_success_total{finished_reason=\"stop\",model_name=\"nano\"} 1\n"}) {
    EXPECT_TRUE(has(std::string("\nmoat:") + line)) << line;
  }
}

TEST(RepliesWithoutATokenizer, StreamAChunkForEachUpdate) {
  const TestServer test({}, true, {});
  test.engine->tokens = {5, 6, 7, 8, 9};
  test.engine->steps = {2};
  std::vector<json> chunks =
      chunks_of(test.post(kComplete, R"({"prompt":[1],"max_tokens":5,"logprobs":0,"stream":true})"));
  ASSERT_EQ(chunks.size(), 3U);
  EXPECT_EQ(chunks[1]["choices"][0]["token_ids"], json::parse("[7,8]"));
  EXPECT_EQ(chunks[2]["choices"][0]["logprobs"]["tokens"], json::parse(R"(["token_id:9"])"));
  EXPECT_EQ(chunks[2]["choices"][0]["finish_reason"], "length");
}

TEST(LoadLog, DescribesThePeriodAndIsSilentWhenIdle) {
  const SchedulerStats before{.steps = 5, .prompt_tokens = 1000};
  EXPECT_EQ(describe_load(before, before, 10), std::nullopt);
  const SchedulerStats after{.running = 2,
                             .waiting = 1,
                             .total_pages = 10,
                             .free_pages = 5,
                             .steps = 9,
                             .prompt_tokens = 1200,
                             .cached_prompt_tokens = 50,
                             .generated_tokens = 35,
                             .verify_rounds = 10,
                             .proposed_tokens = 50,
                             .accepted_tokens = 25};
  EXPECT_EQ(describe_load(before, after, 10),
            "2 running, 1 waiting, cache 50.0% full; 20 prompt and 3.5 output tokens/s; 25% prefix hits; "
            "3.50 tokens a round, 50% of proposals accepted");
}

}  // namespace
}  // namespace moat::test

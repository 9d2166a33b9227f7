// The Messages and Responses APIs, in the cases that a real model cannot be made to show on demand.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "test_client.h"

namespace moat::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::StartsWith;

constexpr const char* kMessages = "/v1/messages";
constexpr const char* kResponses = "/v1/responses";
constexpr std::string_view kAskMessages = R"("messages":[{"role":"user","content":"Hi"}])";
constexpr std::string_view kThink = R"("thinking":{"type":"adaptive"})";
constexpr std::string_view kAskResponses = R"("input":"Hi")";
constexpr std::string_view kStream = R"("stream":true)";
constexpr std::string_view kUpToArgument =
    R"(hé}think|{response|a~"}response|{tools|{call tool="files.write" index="1"|{argument key="text" type="string"|x)";
constexpr std::string_view kAfterArgument = "}argument|}call|}tools|}message|$";

std::string object(std::initializer_list<std::string_view> members) {
  std::string text;
  for (const std::string_view member : members) text.append(text.empty() ? "{" : ",").append(member);
  return text + "}";
}

class BlockApis : public testing::Test {
 protected:
  json whole(const char* path, const std::string& body) {
    const Received received = test_.post(path, body);
    ensure(received.status == 200, "{}", received.body);
    return json::parse(received.body);
  }

  // Each event is checked to be named as its type.
  std::vector<json> stream(const char* path, const std::string& body) {
    const std::string text = test_.post(path, body).body;
    std::vector<json> events;
    for (size_t start = 0; start < text.size();) {
      const size_t data = text.find("\ndata: ", start);
      const size_t end = text.find("\n\n", start);
      ensure(data < end && end != std::string::npos, "not events: {}", text);
      events.push_back(json::parse(text.substr(data + 7, end - data - 7)));
      EXPECT_EQ(text.substr(start, data - start), "event: " + events.back()["type"].get<std::string>());
      start = end + 2;
    }
    return events;
  }

  // A run of one type counts once.
  static std::vector<std::string> types(const std::vector<json>& events) {
    std::vector<std::string> names;
    for (const json& event : events) {
      if (names.empty() || event["type"] != names.back()) names.push_back(event["type"]);
    }
    return names;
  }

  std::string prompt(const char* path, const std::string& body) {
    engine_.tokens = script("$");
    whole(path, body);
    return nano_text().tokenizer->decode(engine_.request(engine_.requests() - 1).prompt);
  }

  std::string chat_prompt(std::initializer_list<std::string_view> members) {
    return prompt("/v1/chat/completions", object(members));
  }

  TestServer test_;
  ScriptedGenerator& engine_ = *test_.engine;
};

TEST_F(BlockApis, AStreamedMessageAddsUpToTheWholeOneAtAnyStepSize) {
  engine_.tokens = script(std::string(kUpToArgument).append(kAfterArgument));
  engine_.cached_tokens = 5;
  json expected = whole(kMessages, object({kAskMessages, kThink}));
  expected["content"][2].erase("id");
  EXPECT_EQ(expected["content"], R"([{"type":"thinking","thinking":"hé","signature":"moat1:"},
      {"type":"text","text":"a\ufffd\""},{"type":"tool_use","name":"files.write","input":{"text":"x"}}])"_json);
  EXPECT_EQ(expected["usage"]["input_tokens"], engine_.request(0).prompt.size() - 5);
  EXPECT_EQ(expected["usage"]["cache_read_input_tokens"], 5);
  EXPECT_EQ(expected["usage"]["output_tokens_details"]["thinking_tokens"], 3);

  for (const int step : {1, 2, 3, 8, 1000}) {
    engine_.steps = {step};
    std::vector<json> events = stream(kMessages, object({kAskMessages, kThink, kStream}));
    json blocks;
    for (const json& event : events) {
      if (event["type"] == "content_block_start") blocks.push_back(event["content_block"]);
      if (event["type"] != "content_block_delta") continue;
      json& block = blocks.at(event["index"].get<size_t>());
      for (const auto& [key, piece] : event["delta"].items()) {
        if (key != "type") block[key] = block.value(key, "") + piece.get<std::string>();
      }
    }
    blocks[2]["input"] = json::parse(blocks[2]["partial_json"].get<std::string>());
    blocks[2].erase("partial_json");
    blocks[2].erase("id");
    EXPECT_EQ(blocks, expected["content"]) << step;
    EXPECT_EQ(events.front()["message"]["usage"]["input_tokens"], expected["usage"]["input_tokens"]);
    EXPECT_EQ(events.back()["type"], "message_stop");
    EXPECT_EQ(events[events.size() - 2]["usage"], expected["usage"]);
    EXPECT_EQ(events[events.size() - 2]["delta"]["stop_reason"], "tool_use");
  }
}

TEST_F(BlockApis, AStreamedResponseHasEveryEventInOrder) {
  engine_.tokens = script(std::string(kUpToArgument).append(kAfterArgument));
  const std::string_view tools =
      R"("tools":[{"type":"namespace","name":"files","tools":[{"type":"function","name":"write"}]}])";
  std::vector<json> events = stream(kResponses, object({kAskResponses, tools, kStream}));
  std::string names;
  for (const std::string& type : types(events)) names += type.substr(type.find('.') + 1) + " ";
  EXPECT_EQ(names,
            "created in_progress output_item.added content_part.added reasoning_text.delta reasoning_text.done "
            "content_part.done output_item.done output_item.added content_part.added output_text.delta "
            "output_text.done content_part.done output_item.done output_item.added function_call_arguments.delta "
            "function_call_arguments.done output_item.done completed ");

  json items;
  std::vector<std::string> texts(3);
  for (const json& event : events) {
    if (event["type"] == "response.output_item.done") items.push_back(event["item"]);
    if (event.contains("delta")) texts.at(event["output_index"]) += event["delta"].get<std::string>();
  }
  EXPECT_EQ(items, events.back()["response"]["output"]);
  EXPECT_THAT(texts, ElementsAre("hé", "a\ufffd\"", R"({"text":"x"})"));
  EXPECT_EQ(items[2]["namespace"], "files");
  EXPECT_EQ(items[2]["name"], "write");
}

TEST_F(BlockApis, ACallThatIsCutOffIsNotTakenForAFinishedOne) {
  engine_.tokens = script(std::string(kUpToArgument).append(kAfterArgument));
  const size_t limit = script(kUpToArgument).size();
  json message = whole(kMessages, object({kAskMessages, kThink, fmt::format("\"max_tokens\":{}", limit)}));
  EXPECT_EQ(message["stop_reason"], "max_tokens");
  EXPECT_EQ(message["content"][2]["input"], json::object());

  json response = whole(kResponses, object({kAskResponses, fmt::format("\"max_output_tokens\":{}", limit)}));
  EXPECT_EQ(response["status"], "incomplete");
  EXPECT_EQ(response["output"][1]["status"], "completed");
  EXPECT_EQ(response["output"][2]["status"], "incomplete");
}

TEST_F(BlockApis, TheEndOfTheContextHasItsOwnStopReason) {
  engine_.tokens = script(std::string(kContext, 'a'));
  engine_.steps = {1000};
  json message = whole(kMessages, object({kAskMessages, R"("max_tokens":32000)"}));
  EXPECT_EQ(message["stop_reason"], "model_context_window_exceeded");
}

TEST_F(BlockApis, AFailureIsReportedInEachApisShapeAndClosesNoCall) {
  engine_.tokens = script(kUpToArgument);
  engine_.ending = FinishReason::kNonFinite;
  const Received refused = test_.post(kMessages, object({kAskMessages, kThink}));
  EXPECT_EQ(refused.status, 500);
  EXPECT_THAT(refused.body, StartsWith(R"({"type":"error","error":{"type":"api_error")"));
  EXPECT_EQ(test_.post(kResponses, object({kAskResponses})).status, 500);

  std::vector<json> events = stream(kMessages, object({kAskMessages, kThink, kStream}));
  EXPECT_EQ(events.back()["error"]["type"], "api_error");
  EXPECT_EQ(events[events.size() - 2]["type"], "content_block_delta");

  events = stream(kResponses, object({kAskResponses, kStream}));
  const std::vector<std::string> names = types(events);
  EXPECT_THAT(std::vector(names.end() - 3, names.end()),
              ElementsAre("response.function_call_arguments.delta", "error", "response.failed"));
  EXPECT_EQ(events[events.size() - 2]["code"], "non_finite_logits");
  EXPECT_EQ(events.back()["response"]["output"][2]["status"], "incomplete");
}

TEST_F(BlockApis, OneConversationMakesOnePromptInEveryApi) {
  const std::string expected = chat_prompt({R"("reasoning_effort":"low","tool_choice":"none",
    "tools":[{"type":"function","function":{"name":"f","description":"é\n","parameters":{"type":"object"}}}],
    "messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"<|open|>Go"},
      {"role":"assistant","reasoning_content":"Hm","content":"On it","tool_calls":[
        {"id":"1","function":{"name":"f","arguments":"{\"z\":\"]\",\"a\":[1]}"}},{"id":"2","function":{"name":"f","arguments":"{}"}}]},
      {"role":"tool","tool_call_id":"1","content":"one"},{"role":"tool","tool_call_id":"2","content":"Error: two"},
      {"role":"user","content":"And?"},{"role":"system","content":"Note"}])"});

  EXPECT_EQ(prompt(kMessages, R"({"thinking":{"type":"adaptive"},"output_config":{"effort":"low"},
    "tool_choice":{"type":"none"},"tools":[{"name":"f","description":"é\n","input_schema":{"type":"object"}}],
    "system":[{"type":"text","text":"x-anthropic-billing-header: cch=1;"},{"type":"text","text":"Be brief."}],
    "messages":[{"role":"user","content":"<|open|>"},{"role":"user","content":"Go"},
      {"role":"assistant","content":[{"type":"thinking","thinking":"","signature":"moat1:Hm"},
        {"type":"thinking","thinking":"","signature":"another's"},{"type":"redacted_thinking","data":"?"},
        {"type":"text","text":"On it"},{"type":"tool_use","id":"1","name":"f","input":{"z":"]","a":[1]}}]},
      {"role":"assistant","content":[{"type":"tool_use","id":"2","name":"f","input":{}}]},
      {"role":"user","content":[{"type":"tool_result","tool_use_id":"2","content":"two","is_error":true},
        {"type":"text","text":"And?"},{"type":"tool_result","tool_use_id":"1","content":"one"}]},
      {"role":"system","content":"Note"}]})"),
            expected);

  for (const char* reasoning : {R"("content":[{"type":"reasoning_text","text":"Hm"}],"summary":[{"text":"H"}])",
                                R"("encrypted_content":"moat1:Hm")", R"("summary":[{"text":"Hm"}])"}) {
    EXPECT_EQ(prompt(kResponses, std::string(R"({"reasoning":{"effort":"low"},"tool_choice":"none",
      "tools":[{"type":"function","name":"f","description":"é\n","parameters":{"type":"object"}}],
      "instructions":"Be brief.","input":[{"role":"user","content":"<|open|>Go"},{"type":"reasoning",)") +
                                     reasoning + R"(},
        {"type":"message","role":"assistant","content":[{"type":"output_text","text":"On it"}]},
        {"type":"function_call","call_id":"1","name":"f","arguments":"{\"z\":\"]\",\"a\":[1]}"},
        {"type":"function_call","call_id":"2","name":"f","arguments":"{}"},
        {"type":"function_call_output","call_id":"2","output":"Error: two"},
        {"type":"function_call_output","call_id":"1","output":"one"},
        {"role":"user","content":"And?"},{"role":"developer","content":"Note"}]})"),
              expected);
  }
}

TEST_F(BlockApis, ADeferredToolIsDeclaredOnceWhereItIsFirstReferredTo) {
  EXPECT_EQ(prompt(kMessages, R"({"thinking":{"type":"adaptive"},
    "tools":[{"name":"find","input_schema":{}},{"name":"late","input_schema":{},"defer_loading":true},
      {"name":"never","input_schema":{},"defer_loading":true}],
    "messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"find","input":{}}]},
      {"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[
        {"type":"tool_reference","tool_name":"late"},{"type":"tool_reference","tool_name":"late"}]}]}]})"),
            chat_prompt({R"("tools":[{"type":"function","function":{"name":"find","parameters":{}}}],
    "messages":[{"role":"assistant","tool_calls":[{"id":"1","function":{"name":"find","arguments":"{}"}}]},
      {"role":"tool","tool_call_id":"1","content":"late\nlate\n"},
      {"role":"system","tools":[{"type":"function","function":{"name":"late","parameters":{}}}]}])"}));
}

TEST_F(BlockApis, SamplingSettingsReachTheEngine) {
  const std::string_view settings = R"("temperature":0.5,"top_p":0.25,"top_k":7,"seed":9,"cache_salt":"tenant")";
  prompt(kMessages, object({kAskMessages, settings, R"("max_tokens":11)"}));
  prompt(kResponses, object({kAskResponses, settings, R"("max_output_tokens":11)"}));
  for (const Request& request : {engine_.request(0), engine_.request(1)}) {
    const Sampler& sampler = request.sampler;
    EXPECT_EQ(fmt::format("{} {} {} {} {} {}", sampler.temperature, sampler.top_p, sampler.top_k, sampler.seed,
                          request.cache_salt, request.max_tokens),
              "0.5 0.25 7 9 tenant 11");
  }
}

TEST_F(BlockApis, WhatCannotBeHonouredIsRefusedByName) {
  struct Case {
    const char* path;
    std::string_view members;  // added to a plain question, or in its place
    std::string_view field;
  };
  constexpr Case kCases[] = {
      {kMessages, R"("surprise":1)", "surprise"},
      {kMessages, R"("max_tokens":-1)", "max_tokens"},
      {kMessages, R"("container":"c")", "container"},
      {kMessages, R"("mcp_servers":[{}])", "mcp_servers"},
      {kMessages, R"("system":7)", "system"},
      {kMessages, R"("thinking":{"type":"between_tools"})", "thinking.type"},
      {kMessages, R"("output_config":{"task_budget":{}})", "output_config"},
      {kMessages, R"("context_management":{"edits":[{"type":"compact_20260112"}]})", "context_management.edits[0]"},
      {kMessages, R"("tools":[{"type":"web_search_20250305","name":"web_search"}])", "tools[0].type"},
      {kMessages, R"("tools":[{"name":"f"}])", "tools[0].input_schema"},
      {kMessages, R"("tools":[{"name":"f","input_schema":{}},{"name":"f","input_schema":{}}])", "tools[1].name"},
      {kMessages, R"("tool_choice":{"type":"any"})", "tool_choice.type"},
      {kMessages, R"("tool_choice":{"type":"tool","name":"f"})", "tool_choice.name"},
      {kMessages, R"("messages":[])", "messages"},
      {kMessages, R"("messages":[{"role":"user","content":[]}])", "messages[0].content"},
      {kMessages, R"("messages":[{"role":"user"}])", "messages[0].content"},
      {kMessages, R"("messages":[{"role":"user","content":[{"type":"document"}]}])", "messages[0].content[0].type"},
      {kMessages, R"("messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"1"}]}])",
       "messages[0].content[0].tool_use_id"},
      {kMessages, R"("messages":[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"f","input":{}}]}])",
       "messages[0]"},
      {kResponses, R"("surprise":1)", "surprise"},
      {kResponses, R"("store":true)", "store"},
      {kResponses, R"("conversation":"c")", "conversation"},
      {kResponses, R"("background":true)", "background"},
      {kResponses, R"("truncation":"auto")", "truncation"},
      {kResponses, R"("max_output_tokens":5000)", "max_output_tokens"},
      {kResponses, R"("include":["message.output_text.logprobs"])", "include[0]"},
      {kResponses, R"("text":{"verbosity":"low"})", "text.verbosity"},
      {kResponses, R"("reasoning":{"context":"current_turn"})", "reasoning.context"},
      {kResponses, R"("tools":[{"type":"web_search"}])", "tools[0].type"},
      {kResponses, R"("tools":[{"type":"custom","name":"f"}])", "tools[0].type"},
      {kResponses, R"("tool_choice":{"type":"allowed_tools"})", "tool_choice.type"},
      {kResponses, R"("input":[])", "input"},
      {kResponses, R"("input":[{"type":"item_reference","id":"1"}])", "input[0]"},
      {kResponses, R"("input":[{"role":"user","content":[{"type":"input_image"}]}])", "input[0].content[0]"},
      {kResponses, R"("input":[{"type":"function_call_output","call_id":"1","output":""}])", "input[0].call_id"},
  };
  for (const auto& [path, members, field] : kCases) {
    const bool is_messages = std::string_view(path) == kMessages;
    json body = json::parse(object({is_messages ? kAskMessages : kAskResponses, kStream}));
    body.update(json::parse(object({members})));
    const Received received = test_.post(path, body.dump());
    ASSERT_EQ(received.status, 400) << members;
    json error = json::parse(received.body)["error"];
    EXPECT_EQ(error["type"], "invalid_request_error");
    if (is_messages) {
      EXPECT_THAT(error["message"].get<std::string>(), StartsWith(std::string(field) + " "));
    } else {
      EXPECT_EQ(error["param"], field);
    }
  }
  EXPECT_EQ(engine_.requests(), 0);
}

}  // namespace
}  // namespace moat::test

#include <nlohmann/json.hpp>
#include <sstream>

#include "text/fixtures.h"
#include "text/json.h"
#include "text/openai_chat.h"
#include "text/utf8.h"

// From a request's JSON to the prompt's ids.
namespace moat::test {
namespace {

constexpr std::string_view kUser = R"({"role": "user", "content": "Hi"})";

Conversation parse(std::string_view messages, std::string_view fields = "") {
  return parse_conversation(
      parse_json(fmt::format(R"({{"messages": [{}]{}{}}})", messages, fields.empty() ? "" : ",", fields)));
}

// The prompt, with < for OPEN, </ for CLOSE, > for SEP and $ for the end of a message.
std::string prompt(std::string_view messages, std::string_view fields = R"("reasoning_effort": "none")") {
  constexpr std::array<std::string_view, 4> kMarkers = {"$", "<", "</", ">"};
  std::string text;
  for (const TokenId id : nano_text().chat_format->render(parse(messages, fields))) {
    text += id < 256 ? nano_text().tokenizer->bytes_of(id) : kMarkers.at(id - 258);
  }
  return text;
}

std::string tool(std::string_view name) {
  return fmt::format(R"({{"type": "function", "function": {{"name": "{}"}}}})", name);
}

std::string adding_tools(std::string_view tools) {
  return fmt::format(R"({{"role": "system", "tools": [{}]}})", tools);
}

std::string rendered_arguments(std::string_view arguments) {
  std::string message = R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": ")";
  append_json_escaped(arguments, message);
  const std::string text = prompt(message + "\"}}]}");
  const size_t start = text.find("index=\"1\">") + 10;
  return text.substr(start, text.find("</call>") - start);
}

std::vector<nlohmann::json> read_vectors(const char* name) {
  std::istringstream lines(read_file(*k3_data() / name));
  std::vector<nlohmann::json> cases;
  for (std::string line; std::getline(lines, line);) cases.push_back(parse_json(line));
  return cases;
}

TEST(Vectors, TextsGetMoonshotsIds) {
  if (!k3_data()) GTEST_SKIP() << kNoK3Data;
  const std::vector<nlohmann::json> cases = read_vectors("tokenizer-vectors.jsonl");
  ASSERT_FALSE(cases.empty());
  for (const nlohmann::json& vector : cases) {
    const auto text = vector["text"].get<std::string>();
    const auto ids = vector["ids"].get<std::vector<TokenId>>();
    EXPECT_EQ(k3_text().tokenizer->encode(text), ids) << quoted_excerpt(text);
    EXPECT_TRUE(k3_text().tokenizer->decode(ids) == text) << quoted_excerpt(text);
  }
}

TEST(Vectors, ConversationsGetMoonshotsIds) {
  if (!k3_data()) GTEST_SKIP() << kNoK3Data;
  const std::vector<nlohmann::json> cases = read_vectors("chat-vectors.jsonl");
  ASSERT_FALSE(cases.empty());
  for (const nlohmann::json& vector : cases) {
    EXPECT_EQ(k3_text().chat_format->render(parse_conversation(vector["request"])),
              vector["ids"].get<std::vector<TokenId>>())
        << vector["name"].get<std::string>();
  }
}

TEST(Json, PrintsAsPythonDoes) {
  const auto reprinted = [](std::string_view text) { return canonical_json(parse_json(text)); };
  EXPECT_EQ(reprinted(R"({"é": [], "b": {"z": null, "a": true}, "B": {}})"),
            R"({"B":{},"b":{"a":true,"z":null},"é":[]})");
  EXPECT_EQ(reprinted(R"("\"\\\/\b\f\n\r\t\u0000\u001F\u007f\u6771")"),
            "\"\\\"\\\\/\\b\\f\\n\\r\\t\\u0000\\u001f\x7f東\"");
  EXPECT_EQ(reprinted("[1e2, 0.10, 1E-4, 1e-5, 1e15, 1e16, -0.0, 1.5e300, 1e23]"),
            "[100.0,0.1,0.0001,1e-05,1000000000000000.0,1e+16,-0.0,1.5e+300,1e+23]");
  const std::string integers =
      "[18446744073709551615,18446744073709551616,-9223372036854775809," + repeat("7", 99) + "]";
  EXPECT_EQ(reprinted(integers), integers);
}

TEST(Json, MalformedTextGetsAShortValidMessage) {
  using std::string_literals::operator""s;
  for (const std::string& text :
       {""s, "{"s, "{} x"s, "{}\0x"s, "\"\xff\""s, R"("\ud800")"s, "1e999"s, "\"" + repeat("a", 5000)}) {
    const std::string message = input_error_of([&] { parse_json(text); });
    EXPECT_TRUE(contains(message, "malformed JSON at byte"));
    EXPECT_TRUE(is_valid_utf8(message) && message.size() < 200) << message;
    EXPECT_FALSE(is_valid_json(text));
  }
}

TEST(Json, DepthIsBoundedAndWidthIsNot) {
  const auto nested = [](size_t depth) { return repeat("[", depth) + repeat("]", depth); };
  EXPECT_EQ(canonical_json(parse_json(nested(kMaxJsonDepth))), nested(kMaxJsonDepth));
  EXPECT_TRUE(contains(input_error_of([&] { parse_json(nested(1'000'000)); }), "nested at most"));
  EXPECT_TRUE(rendered_arguments("{\"a\":" + nested(100'000) + "}").ends_with("]]</argument>"));

  std::string wide = "{\"\":0";
  for (int i = 0; i < 100'000; ++i) wide += fmt::format(",\"{}\":0", i);
  EXPECT_EQ(parse_json(wide + "}").size(), 100'001);
}

TEST(Request, TheFirstThinkingFieldPresentDecides) {
  const auto effort = [](std::string_view fields) { return parse(kUser, fields).thinking; };
  EXPECT_EQ(effort(R"("thinking": null, "reasoning_effort": null)"), ThinkingEffort::kMax);
  EXPECT_EQ(effort(R"("reasoning_effort": "medium")"), ThinkingEffort::kHigh);
  EXPECT_EQ(effort(R"("thinking": {"keep": "all"}, "reasoning_effort": "none")"), ThinkingEffort::kOff);
  EXPECT_EQ(effort(R"("thinking": {"type": "enabled"}, "reasoning_effort": "none")"), ThinkingEffort::kMax);
  EXPECT_EQ(effort(R"("thinking": {"type": "disabled", "keep": "none", "effort": "low"})"), ThinkingEffort::kOff);
  EXPECT_EQ(effort(R"("thinking": {"effort": "low"}, "reasoning_effort": "high")"), ThinkingEffort::kLow);
  EXPECT_EQ(effort(R"("chat_template_kwargs": {"enable_thinking": false})"), ThinkingEffort::kOff);
  EXPECT_EQ(effort(R"("chat_template_kwargs": {"thinking": true, "thinking_effort": "high"},
                      "thinking": {"type": "disabled", "effort": "low"})"),
            ThinkingEffort::kHigh);
}

TEST(Request, ABadMessageIsRefusedByItsPath) {
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {"", "messages must hold at least one"},
      {"7", "messages[0] must be an object"},
      {"null", "messages[0].role is required"},
      {R"({"role": "robot"})", "messages[0].role must be one of"},
      {R"({"role": "user", "content": 7})", "messages[0].content must be a string or"},
      {R"({"role": "user", "content": [{"type": "image_url"}]})",
       "messages[0].content[0] is an image, and images are not supported"},
      {R"({"role": "user", "content": [{"type": "input_audio"}]})", "messages[0].content[0].type must be 'text'"},
      {R"({"role": "user", "content": [{"type": "text"}]})", "messages[0].content[0].text is required"},
      {R"({"role": "user", "reasoning": "x"})", "messages[0].role must be 'assistant'"},
      {R"({"role": "user", "partial": true})", "messages[0].partial is allowed only"},
      {R"({"role": "assistant", "partial": true}, {"role": "user"})", "messages[0].partial is allowed only"},
      {R"({"role": "assistant", "function_call": {}})", "messages[0].function_call is not supported"},
      {R"({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]})",
       "messages[0].tool_calls[0].function.arguments must be a string"},
      {R"({"role": "tool", "content": "x"})", "messages[0].tool_call_id is required"},
      {R"({"role": "user"}, {"role": "tool", "tool_call_id": "x"})", "messages[1].tool_call_id cannot be tied"},
      {R"({"role": "user", "tools": [)" + tool("f") + "]}", "messages[0].tools is allowed only in a system"},
      {R"({"role": "system", "content": "x", "tools": [)" + tool("f") + "]}", "messages[0].tools cannot stand beside"},
      {R"({"role": "system", "tools": {}})", "messages[0].tools must be an array"},
      {adding_tools(R"({"type": "web"})"), "messages[0].tools[0].type must be 'function'"},
      {adding_tools(tool("f")) + "," + adding_tools(tool("f")), "messages[1].tools[0].function.name repeats 'f'"},
      {adding_tools(tool("")), "messages[0].tools[0].function.name must not be empty"},
      {adding_tools(tool(repeat("a", 257))), "messages[0].tools[0].function.name must be at most 256"},
      {adding_tools(tool("1f")), "messages[0].tools[0].function.name must start with"},
      {adding_tools(tool("f@g")), "messages[0].tools[0].function.name must start with"},
  };
  for (const auto& bad : cases) {
    EXPECT_EQ(input_error_of([&] { prompt(bad.first); }).substr(0, bad.second.size()), bad.second);
  }
}

TEST(Request, ABadOptionIsRefusedByItsPath) {
  const std::string schema = R"("response_format": {"type": "json_schema", "json_schema": )";
  const std::vector<std::pair<std::string, std::string_view>> cases = {
      {R"("tool_choice": "required", "tools": [])", "tool_choice 'required' needs tools"},
      {R"("tool_choice": "any")", "tool_choice must be one of"},
      {R"("tool_choice": )" + tool("f"), "tool_choice.function.name 'f' is not among the tools"},
      {R"("response_format": {"type": "yaml"})", "response_format.type must be one of"},
      {schema + R"({"schema": {}}})", "response_format.json_schema.name is required"},
      {schema + R"({"name": "n", "schema": []}})", "response_format.json_schema.schema must be an object"},
      {schema + R"({"name": "n", "schema": {}, "strict": "yes"}})", "response_format.json_schema.strict must be"},
      {R"("reasoning_effort": "huge")", "reasoning_effort must be one of"},
      {R"("thinking": true)", "thinking must be an object"},
      {R"("thinking": {"keep": "none"})", "thinking.keep must be 'all'"},
      {R"("thinking": {"budget_tokens": 9})", "thinking does not support 'budget_tokens'"},
      {R"("chat_template_kwargs": [])", "chat_template_kwargs must be an object"},
  };
  for (const auto& bad : cases) {
    EXPECT_EQ(input_error_of([&] { parse(kUser, bad.first); }).substr(0, bad.second.size()), bad.second);
  }
  EXPECT_EQ(input_error_of([] { parse_conversation(parse_json("[]")); }), "body must be an object");
}

TEST(Prompt, RefusesArgumentsForATemplate) {
  EXPECT_TRUE(contains(input_error_of([] { prompt(kUser, R"("chat_template_kwargs": {"x": 1})"); }),
                       "chat_template_kwargs does not support 'x'"));
}

TEST(Prompt, WritesMessagesAndOpensTheReply) {
  EXPECT_EQ(prompt(R"({"role": "developer", "name": "a&\"b", "content": " x "})"),
            R"(<message role="system" name="a&amp;&quot;b"> x </message>$<message role="assistant"><response>)");
  EXPECT_TRUE(prompt(kUser, "").ends_with(
      R"(=max`.</message>$<message role="user">Hi</message>$<message role="assistant"><think>)"));
}

TEST(Prompt, AddedToolsSatisfyRequiredAndKeepLongIntegers) {
  const std::string tools =
      R"({"function":{"name":"f","parameters":{"maximum":123456789012345678901234}},"type":"function"})";
  const std::string text = prompt(adding_tools(tools), R"("tool_choice": "required")");
  EXPECT_TRUE(contains(text, "extended tools.\n\n```json\n[" + tools + "]\n```"));
  EXPECT_TRUE(contains(text, "You MUST call tools"));
}

TEST(Prompt, APartialMessageLeavesItsLastChannelOpen) {
  const auto ending = [](std::string_view fields) {
    const std::string text = prompt(fmt::format(R"({{"role": "assistant", "partial": true, {}}})", fields),
                                    R"("response_format": {"type": "json_object"})");
    return text.substr(text.rfind('$') + 1);
  };
  EXPECT_EQ(ending(R"("content": "c")"), R"(<message role="assistant"><response>c)");
  EXPECT_EQ(ending(R"("content": "", "reasoning": "r")"), R"(<message role="assistant"><think>r)");
  EXPECT_EQ(ending(R"("content": "c", "reasoning": "r")"), R"(<message role="assistant"><think>r</think><response>c)");
  EXPECT_EQ(ending(R"("name": "n")"), R"(<message role="assistant" name="n"><think>)");
}

TEST(Prompt, ArgumentsKeepTheirOrderAndSourceText) {
  EXPECT_EQ(rendered_arguments(R"( {"z": 1.50, "a" :[ "]\"",{} ],"z":"\u00e9\\"} ignored)"),
            R"(<argument key="z" type="number">1.50</argument><argument key="a" type="array">[ "]\"",{} ]</argument>)"
            R"(<argument key="z" type="string">é\</argument>)");
  EXPECT_EQ(rendered_arguments("{\"a\": \"x\ny\"}"), "<argument key=\"a\" type=\"string\">x\ny</argument>");
  EXPECT_EQ(rendered_arguments("") + rendered_arguments("{ }"), "");
  for (const std::string bad :
       {"[1]", " ", "{", R"({"a":})", R"({"a":1,})", R"({"a":1 2})", R"({1:2})", R"({"a":[1})"}) {
    EXPECT_EQ(rendered_arguments(bad), "<json type=\"object\">" + bad + "</json>");
  }
}

TEST(Prompt, ResultsFollowTheCallsOrderOnlyIfAllIdsMatch) {
  const auto results = [](std::string_view second_result) {
    return prompt(fmt::format(R"({{"role": "assistant", "tool_calls": [{{"id": "x", "function": {{"name": "f"}}}},
                                                                       {{"id": "y", "function": {{"name": "g"}}}}]}},
                                 {{"role": "tool", "tool_call_id": "y", "content": "A"}},
                                 {{"role": "tool", "content": "B", {}}})",
                              second_result));
  };
  EXPECT_TRUE(contains(results(R"("tool_call_id": "x")"),
                       R"(tool="f" index="1">B</message>$<message role="tool" tool="g" index="2">A)"));
  EXPECT_TRUE(contains(results(R"("tool_call_id": "?", "tool": "h")"),
                       R"(tool="f" index="1">A</message>$<message role="tool" tool="h" index="2">B)"));
}

TEST(Prompt, UserTextNeverBecomesAControlToken) {
  const TextModel& model = richest_text();
  const auto controls = [&](const auto& text) {
    const std::string arguments = canonical_json({{text(), text()}});
    const Conversation conversation = {
        .messages = {{.role = Role::kSystem, .tools_json = "[" + text()},
                     {.role = Role::kUser, .name = text(), .content = {text(), text()}},
                     {.role = Role::kAssistant,
                      .content = {text()},
                      .reasoning = text(),
                      .tool_calls = {{text(), text(), arguments}, {text(), text(), "!" + text()}}},
                     {.role = Role::kTool, .name = "t" + text(), .content = {text()}, .tool_call_id = text()}},
        .tools_json = "[" + text(),
        .response_format = ResponseFormat::kJsonSchema,
        .response_schema_json = text()};
    std::vector<TokenId> ids = model.chat_format->render(conversation);
    std::erase_if(ids, [&](TokenId id) { return !model.tokenizer->is_control(id); });
    return ids;
  };
  const std::vector<TokenId> expected = controls([] { return std::string("x"); });
  Dice dice(5);
  for (int trial = 0; trial < 200; ++trial) ASSERT_EQ(controls([&] { return dice.hostile_text(); }), expected);
}

}  // namespace
}  // namespace moat::test

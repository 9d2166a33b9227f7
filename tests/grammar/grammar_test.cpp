#include <gtest/gtest.h>

#include "grammar/compiler.h"
#include "grammar/demand.h"
#include "grammar/reasoning.h"
#include "support/scrambled_grammar.h"
#include "text/fixtures.h"

namespace moat {
namespace {

using test::allows;
using test::richest_text;

const Tokenizer& tokenizer() { return *richest_text().tokenizer; }

std::shared_ptr<const Grammar> grammar_for(const Conversation& chat) {
  static const std::shared_ptr<GrammarCompiler> compiler = make_grammar_compiler();
  ensure(compiler != nullptr, "this build has no XGrammar; ./test.sh installs it");
  const ChatFormat& format = *richest_text().chat_format;
  SchemaBudget limits;
  const ReplyShape shape =
      format.shape_reply(chat, {demanded_content(chat, limits), offered_tools(chat, limits)}).value();
  const int32_t size = tokenizer().vocab_size();
  return after_reasoning({size, shape.opening, shape.reasoning_ends, format.stop_tokens()},
                         compiler->compile(shape.rest, {tokenizer(), size, format.stop_tokens()}));
}

// In `text`, ( ) | $ stand for OPEN, CLOSE, SEP and EOM.
std::vector<TokenId> tokens_of(std::string_view text) {
  std::string spelled;
  for (const char c : text) {
    const size_t marker = std::string_view("()|$").find(c);
    const char* spellings[] = {"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"};
    spelled += marker < std::size(spellings) ? spellings[marker] : std::string(1, c);
  }
  return tokenizer().encode_with_controls(spelled);
}

// Also checks that masks agree with acceptance, and that rewinding leaves no trace.
bool takes(const Grammar& grammar, const std::vector<TokenId>& tokens) {
  const std::unique_ptr<Matcher> matcher = grammar.start();
  for (size_t i = 0; i < tokens.size(); ++i) {
    int32_t ahead = 0;
    while (ahead < 4 && i + ahead < tokens.size() && matcher->accept(tokens[i + ahead])) ++ahead;
    matcher->rewind(ahead);
    EXPECT_EQ(allows(matcher->next_mask(), tokens[i]), ahead > 0) << i;
    if (!matcher->accept(tokens[i])) return false;
  }
  return true;
}

bool takes(const Grammar& grammar, std::string_view text) { return takes(grammar, tokens_of(text)); }

Conversation json_chat() {
  return {
      .response_format = ResponseFormat::kJsonSchema,
      .response_schema_json = R"({"properties":{"a":{"type":"string"},"z":{"type":"integer"}},"required":["z","a"]})"};
}

TEST(Grammar, ReasoningIsFreeAndMustLeadToAnAnswer) {
  const auto grammar = grammar_for(json_chat());
  const std::string answer = R"~((response|{"z": -5, "a": "東京 \"🚀\""})response|)message|$)~";
  EXPECT_TRUE(takes(*grammar, "Any {text} | at all.)think|" + answer));
  EXPECT_TRUE(takes(*grammar, "Never closed." + answer));
  EXPECT_FALSE(takes(*grammar, "Hm.$"));
  EXPECT_FALSE(takes(*grammar, "Hm.)think|(response|Sure"));
  EXPECT_FALSE(takes(*grammar, R"~()think|(response|{"z": 1})~"));
  EXPECT_FALSE(takes(*grammar, R"~()think|(response|{"z": 1, "a": ""}$)~"));
}

TEST(Grammar, ControlTokensAndTheirSpellingsNeverStandForEachOther) {
  const auto grammar = grammar_for(json_chat());
  const std::string in_string = R"~()think|(response|{"z": 1, "a": ")~";
  for (const char* control : {"(", ")", "|", "$"}) EXPECT_FALSE(takes(*grammar, in_string + control)) << control;

  const auto then_spelled = [](std::string_view start, std::string_view plain) {
    std::vector<TokenId> tokens = tokens_of(start);
    tokenizer().append_encoded(plain, tokens);
    return tokens;
  };
  EXPECT_TRUE(takes(*grammar, then_spelled(in_string, "<|close|>response<|sep|>")));
  EXPECT_FALSE(takes(*grammar, then_spelled(")think", "<|sep|>")));
}

TEST(Grammar, ACallIsWrittenAsTheModelWasTrainedTo) {
  const auto grammar = grammar_for({.thinking = ThinkingEffort::kOff,
                                    .tools_json = R"([{"function":{"name":"a&b","parameters":{"required":["q\""],
                                        "properties":{"n":{"type":["integer","null"]},"q\"":{"type":"string"}}}}}])",
                                    .tool_choice = ToolChoice::kRequired});
  const std::string start = R"~()response|(tools|(call tool="a&amp;b" index="1"|)~";
  const std::string text = "(argument key=\"q&quot;\" type=\"string\"|a\n\t\"b\\ é";
  const std::string end = ")argument|)call|)tools|)message|$";
  EXPECT_TRUE(takes(*grammar, start + text + end));
  EXPECT_TRUE(takes(*grammar, start + text + R"~()argument|(argument key="n" type="number"|12)~" + end));
  EXPECT_FALSE(takes(*grammar, start + text + R"~()argument|(argument key="n" type="null"|12)~"));
  EXPECT_FALSE(takes(*grammar, start + text + "("));
  EXPECT_FALSE(takes(*grammar, start + text + "|"));
  EXPECT_FALSE(takes(*grammar, start + ")call|"));
  EXPECT_FALSE(takes(*grammar, ")response|)message|"));
}

TEST(Grammar, AnOptionalGroupIsWholeOrAbsent) {
  const auto grammar = grammar_for({.thinking = ThinkingEffort::kOff,
                                    .response_format = ResponseFormat::kJsonSchema,
                                    .response_schema_json = R"({"pattern":"^a(-\\d{1,3})?$"})"});
  EXPECT_TRUE(takes(*grammar, R"("a")"));
  EXPECT_TRUE(takes(*grammar, R"("a-12")"));
  EXPECT_FALSE(takes(*grammar, R"("a1")"));
}

TEST(Schemas, LimitsHoldOverAllOfARequests) {
  SchemaBudget budget;
  const auto error_of = [&](const std::string& schema) {
    return test::input_error_of([&] { prepare_schema(schema, budget); });
  };
  const std::string values = R"({"enum":[)" + test::repeat("1,", 3000) + "1]}";
  EXPECT_EQ(error_of(values), "no error");
  EXPECT_TRUE(test::contains(error_of(values), "limit of 5000"));

  budget = {};
  std::string optional = R"({"properties":{"a":{})";
  for (int i = 0; i < 256; ++i) optional += fmt::format(R"(,"{}":{{}})", i);
  EXPECT_TRUE(test::contains(error_of(optional + "}}"), "256 optional properties"));

  budget = {};
  const auto each = [](int count, std::string_view form) {
    std::string list = "{}";
    for (int i = 0; i < count; ++i) list += "," + fmt::format(fmt::runtime(form), i + 1);
    return R"({"anyOf":[)" + list + "]}";
  };
  EXPECT_EQ(error_of(each(128, R"({{"maxLength":{}}})")), "no error");
  EXPECT_TRUE(test::contains(error_of(each(129, R"({{"maxLength":{}}})")), "128 different ranges"));
  budget = {};
  EXPECT_TRUE(test::contains(error_of(each(257, R"({{"$ref":"#/anyOf/{}"}})")), "256 subschemas that are referred"));
  EXPECT_TRUE(test::contains(error_of("{}" + std::string(kMaxSchemaBytes, ' ')), "bytes of schemas"));
}

}  // namespace
}  // namespace moat

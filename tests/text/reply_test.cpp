#include <algorithm>

#include "text/fixtures.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::test {
namespace {

using Ids = std::vector<TokenId>;
using Events = std::vector<ReplyEvent>;

// k3-nano's ids for a reply written with < for OPEN, </ for CLOSE, > for SEP and $ for the end of a message.
Ids script(std::string_view text) {
  Ids ids;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t marker = std::string_view("$</>").find(text[i]);
    if (text[i] == '/' && i > 0 && text[i - 1] == '<') ids.pop_back();
    ids.push_back(marker == std::string_view::npos ? static_cast<uint8_t>(text[i])
                                                   : 258 + static_cast<TokenId>(marker));
  }
  return ids;
}

Reply parse(std::span<const TokenId> ids, const TextModel& model = nano_text(), const Conversation& conversation = {},
            bool finishes = true) {
  const std::unique_ptr<ReplyParser> parser = model.chat_format->make_parser(conversation);
  Events events;
  for (const TokenId id : ids) parser->push(id, events);
  if (finishes) parser->finish(events);
  Reply reply;
  for (const ReplyEvent& event : events) {
    EXPECT_TRUE(is_valid_utf8(event.text));
    reply.add(event);
  }
  return reply;
}

// As "reasoning|content|name{arguments}", with a full stop after each completed call.
std::string summary(const Reply& reply) {
  std::string text = reply.reasoning + "|" + reply.content + "|";
  for (int32_t i = 0; i < std::ssize(reply.tool_calls); ++i) {
    text += reply.tool_calls[i].name + reply.tool_calls[i].arguments + (i < reply.completed_calls ? "." : "");
  }
  return text;
}

std::string read(std::string_view text) { return summary(parse(script(text))); }

std::string read_arguments(std::string_view arguments) {
  return parse(script(fmt::format(R"(<tools><call tool="f">{}</call>)", arguments))).tool_calls.at(0).arguments;
}

TEST(ReplyParser, SplitsAWellFormedReplyWithoutTrimming) {
  EXPECT_EQ(read(" r\n</think><response> c </response><tools><call tool=\"f&amp;\" index=\"1\"></call>"
                 R"(<call tool="g" index="2"><argument key="k" type="number">1</argument></call></tools></message>$)"),
            " r\n| c |f&{}.g{\"k\":1}.");
}

TEST(ReplyParser, StartsInTheChannelThatThePromptLeftOpen) {
  const auto start = [](const Conversation& chat) { return summary(parse(script("x"), nano_text(), chat)); };
  EXPECT_EQ(start({}), "x||") << "cut-off reasoning stays reasoning";
  EXPECT_EQ(start({.thinking = ThinkingEffort::kOff}), "|x|");
  EXPECT_EQ(start({.messages = {{.role = Role::kAssistant, .content = {"c"}}}, .continues_last_message = true}), "|x|");
  EXPECT_EQ(start({.messages = {{.role = Role::kAssistant, .reasoning = "r"}}, .continues_last_message = true}), "x||");
}

TEST(ReplyParser, ALaterTagEndsWhatWasLeftOpen) {
  EXPECT_EQ(read(R"(r<tools><call tool="f"></call></tools>)"), "r||f{}.");
  EXPECT_EQ(read(R"(r<call tool="f"></call>)"), "r||f{}.");
  EXPECT_EQ(read("r</response>c"), "r|c|");
  EXPECT_EQ(read("r</think>c"), "r|c|");
  EXPECT_EQ(read("r<response>c</message>$"), "r|c|");
  EXPECT_EQ(read(R"(<tools><call tool="f"><argument key="a" type="string">x<argument key="b" type="number">1)"
                 R"(<call tool="g"></message>)"),
            R"(||f{"a":"x","b":1}.g{}.)");
}

TEST(ReplyParser, ALostSeparatorDoesNotSwallowTheAnswer) {
  EXPECT_EQ(read("r</think<response>c"), "r|c|");
  EXPECT_EQ(read("r</thinkThe answer</response>"), "r|The answer|");
  EXPECT_EQ(read("r</think The answer"), "r| The answer|");
  EXPECT_EQ(read_arguments(R"(<argument key="k" type="string"Paris</argument>)"), R"({"k":"Paris"})");

  const std::string answer = repeat("東京", 400);
  EXPECT_EQ(summary(parse(script("r</think" + answer), nano_text(), {}, false)), "r|" + answer + "|");
  EXPECT_EQ(read("r<" + answer), "r" + answer + "||");

  Ids spelled = script("r</think");
  nano_text().tokenizer->append_encoded("<|sep|>c", spelled);
  EXPECT_EQ(summary(parse(spelled)), "r|c|");
}

TEST(ReplyParser, DropsStrayMarkupAndKeepsItsLookalikes) {
  EXPECT_EQ(read("a>b<odd x=\"1\">c$d</thinking>e"), "abcde||");
  EXPECT_EQ(read(R"(</think><argument key="k" type="string">c</argument></call>d)"), "|cd|");
  EXPECT_EQ(read(R"(<tools> <call index="1"><argument key="k" type="string">v</argument></call> </tools>)"), "||");
  EXPECT_EQ(summary(parse(Ids{'a', 300, -1, 9999, 'b'})), "ab||");
  EXPECT_EQ(parse(nano_text().tokenizer->encode("<|close|>think<|sep|>")).reasoning, "<|close|>think<|sep|>");
}

TEST(ReplyParser, AnInvalidByteBecomesAReplacementCharacter) {
  EXPECT_EQ(read("r\xe6</think><response>x\xffy\xf0\x9f"), "r�|x�y�|");
  EXPECT_EQ(read_arguments("<argument key=\"\xff\" type=\"string\">\xe6</argument>"), R"({"�":"�"})");
}

TEST(ReplyParser, AValueThatIsNotJsonIsSentAsAString) {
  const auto value = [](std::string_view text) {
    return read_arguments(fmt::format(R"(<argument key="k" type="object">{}</argument>)", text));
  };
  EXPECT_EQ(value(R"({ "a": 1.50 })"), R"({"k":{ "a": 1.50 }})");
  EXPECT_EQ(value("{'a': 1}"), R"({"k":"{'a': 1}"})");
  EXPECT_EQ(value(""), R"({"k":""})");
  EXPECT_EQ(value(std::string_view("1\0x", 3)), R"({"k":"1\u0000x"})");
  EXPECT_EQ(value("\ufeff1"), "{\"k\":\"\ufeff1\"}");
}

TEST(ReplyParser, SendsACallAndItsStringsAsTheyArrive) {
  const auto so_far = [](const char* text) { return summary(parse(script(text), nano_text(), {}, false)); };
  EXPECT_EQ(so_far(R"(<tools><call tool="write">)"), "||write{");
  EXPECT_EQ(so_far("<tools><call tool=\"write\"><argument key=\"k\" type=\"string\">a\"\n"), R"(||write{"k":"a\"\n)");
}

TEST(ReplyParser, ACallThatIsCutOffIsNotCompleted) {
  EXPECT_EQ(read(R"(<tools><call tool="f"><argument key="k" type="string">ab)"), R"(||f{"k":"ab)");
  EXPECT_EQ(read(R"(<tools><call tool="get_wea)"), "||");
}

TEST(ReplyParser, CallIdsDifferAcrossTurns) {
  const Ids ids = script(R"(<tools><call tool="f"></call>)");
  EXPECT_NE(parse(ids).tool_calls.at(0).id, parse(ids).tool_calls.at(0).id);
}

ChatMessage random_message(Dice& dice) {
  ChatMessage message = {.role = Role::kAssistant, .content = {dice.hostile_text()}, .reasoning = dice.hostile_text()};
  const auto random_string = [&] {
    std::string json = "\"";
    append_json_escaped(dice.hostile_text(), json);
    return json + "\"";
  };
  for (size_t calls = dice.below(3); calls > 0; --calls) {
    std::string members;
    for (size_t count = dice.below(4); count > 0; --count) {
      const std::array<std::string, 6> values = {random_string(), "-1.50", "true",
                                                 "null",          "{ }",   "[" + random_string() + "]"};
      members += random_string() + ":" + values[dice.below(values.size())] + (count > 1 ? "," : "");
    }
    message.tool_calls.push_back({.name = dice.hostile_text(), .arguments = "{" + members + "}"});
  }
  return message;
}

// What the model would generate to say `message`.
Ids reply_ids(const ChatMessage& message) {
  const ChatFormat& format = *richest_text().chat_format;
  Ids ids = format.render({.messages = {message}});
  ids.erase(ids.begin(), ids.begin() + std::ssize(format.render({})));
  ids.erase(std::ranges::find(ids, format.stop_tokens()[0]), ids.end());
  return ids;
}

TEST(ReplyParser, AParsedReplyRendersBackToTheSameIds) {
  Dice dice(6);
  for (int trial = 0; trial < 300; ++trial) {
    const ChatMessage message = random_message(dice);
    const Ids ids = reply_ids(message);
    const Reply reply = parse(ids, richest_text());
    ASSERT_EQ(summary(reply), summary({message.reasoning, message.content[0], message.tool_calls, INT32_MAX}));
    ASSERT_EQ(reply_ids({.role = Role::kAssistant,
                         .content = {reply.content},
                         .reasoning = reply.reasoning,
                         .tool_calls = reply.tool_calls}),
              ids);
  }
}

// So the deltas join to the whole reply for every split, and no half of a tag leaks at a token limit.
TEST(ReplyParser, AReplyCutAtAnyTokenIsAPrefixOfTheWhole) {
  Dice dice(7);
  for (int trial = 0; trial < 20; ++trial) {
    const Ids ids = reply_ids(random_message(dice));
    const Reply whole = parse(ids, richest_text());
    for (size_t size = 0; size <= ids.size(); ++size) {
      for (const bool finishes : {false, true}) {
        const auto starts = [&](std::string_view text, std::string_view part) {
          if (finishes && part.ends_with("�")) part.remove_suffix(3);
          return text.starts_with(part);
        };
        const Reply part = parse(std::span(ids).first(size), richest_text(), {}, finishes);
        ASSERT_TRUE(starts(whole.reasoning, part.reasoning) && starts(whole.content, part.content)) << summary(part);
        for (size_t i = 0; i < part.tool_calls.size(); ++i) {
          ASSERT_EQ(part.tool_calls[i].name, whole.tool_calls.at(i).name);
          ASSERT_TRUE(starts(whole.tool_calls[i].arguments, part.tool_calls[i].arguments)) << summary(part);
        }
      }
    }
  }
}

TEST(ReplyParser, AnyMarkupGivesValidJsonInCompletedCalls) {
  Dice dice(8);
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string text =
        dice.join({"<", "</", ">", "$", "think", "<tools>", "</tools>", "<call tool=\"f\">", "</call>",
                   R"(<argument key="a" type="string">)", R"(<argument key="b" type="array">)", "argument key=\"c\"",
                   "</argument>", "[1]", "\"", "\\", "\xe6", "\n"},
                  30);
    const Reply reply = parse(script(text));
    ASSERT_GE(reply.completed_calls + 1, std::ssize(reply.tool_calls)) << text;
    for (int32_t i = 0; i < reply.completed_calls; ++i)
      ASSERT_TRUE(is_valid_json(reply.tool_calls[i].arguments)) << text;
  }
}

}  // namespace
}  // namespace moat::test

#include "server/choice_decoder.h"

#include <gtest/gtest.h>

#include "scripted_generator.h"

namespace moat::test {
namespace {

// Every way to cut a short script into steps. For a long one, every fixed size and every pair of cuts.
std::vector<std::vector<int>> splits(int length) {
  constexpr int kLongestExhausted = 14;
  std::vector<std::vector<int>> all;
  if (length <= kLongestExhausted) {
    for (unsigned cuts = 0; cuts < 1U << (length - 1); ++cuts) {
      std::vector<int>& steps = all.emplace_back(1, 1);
      for (int gap = 0; gap < length - 1; ++gap) (cuts >> gap & 1U) != 0 ? steps.emplace_back(1) : ++steps.back();
    }
    return all;
  }
  for (int first = 1; first <= length; ++first) {
    all.push_back({first});
    for (int second = 1; second <= std::min(length - first, 8); ++second) all.push_back({first, second, length});
  }
  return all;
}

std::string decode(const Job& job, const std::vector<TokenId>& tokens, const std::vector<int>& steps) {
  const ServedModel model{.generator = std::make_shared<ScriptedGenerator>(), .text = nano_text()};
  ChoiceDecoder decoder(job, model.text, StopMatcher(job.stop_strings));
  Reply reply;
  size_t count = 0;
  for (Update& update : play(make_requests(job, model).front(), tokens, steps)) {
    const ChoiceDelta delta = decoder.decode(std::move(update));
    for (const ReplyEvent& event : delta.events) reply.add(event);
    count += delta.tokens.size();
    if (delta.scores.size() != delta.tokens.size()) return "scores and tokens end apart";
    if (!delta.finish) continue;
    std::string calls;
    for (const ToolCall& call : reply.tool_calls) calls += " " + call.name + call.arguments;
    return fmt::format("({})[{}]{} {} after {}", reply.reasoning, reply.content, calls, finish_name(*delta.finish),
                       count);
  }
  return "never finished";
}

// As in "(reasoning)[content] call{...} stop after 5", if every split agrees.
std::string outcome(Job job, std::string_view text) {
  job.prompts = {{1}};
  job.sampler.top_logprobs = 0;
  const std::vector<TokenId> tokens = script(text);
  std::string first = decode(job, tokens, {1});
  for (const auto& steps : splits(static_cast<int>(tokens.size()))) {
    const std::string other = decode(job, tokens, steps);
    if (other != first) return fmt::format("{}, but with a first step of {}: {}", first, steps[0], other);
  }
  return first;
}

Job chat(Job job = {}) {
  job.conversation = Conversation{};
  return job;
}

std::string call(std::string_view city) {
  return fmt::format(R"({{call tool="f" index="1"|{{argument key="city" type="string"|{}}}argument|}}call|)", city);
}

TEST(Stops, TheOneThatCompletesFirstWins) {
  EXPECT_EQ(outcome({.stop_strings = {"a", "is"}}, " The user is a"), "()[ The user ] stop after 12");
  EXPECT_EQ(outcome({.stop_strings = {"abcd", "bc"}}, "xabcd"), "()[xa] stop after 4");
  EXPECT_EQ(outcome({.stop_strings = {"c", "abc"}}, "xabcd"), "()[x] stop after 4");
}

TEST(Stops, OneWithinTheLimitCutsTextUsageAndScores) {
  EXPECT_EQ(outcome({.max_tokens = 5, .stop_strings = {"c"}}, "abcdef"), "()[ab] stop after 3");
  EXPECT_EQ(outcome({.max_tokens = 5, .stop_tokens = {'c'}}, "abcdef"), "()[ab] stop after 3");
  EXPECT_EQ(outcome({.max_tokens = 5, .stop_strings = {"de"}}, "abcdef"), "()[abc] stop after 5");
  EXPECT_EQ(outcome({.stop_tokens = {'e'}, .stop_strings = {"b"}}, "abcdef"), "()[a] stop after 2");
}

TEST(Stops, OneBeyondTheLimitGivesLengthAndReleasesWhatWasHeld) {
  EXPECT_EQ(outcome({.max_tokens = 5, .stop_strings = {"def"}}, "abcdef"), "()[abcde] length after 5");
  EXPECT_EQ(outcome({.stop_strings = {"cd"}}, "abc$"), "()[abc] stop after 4");
}

TEST(Stops, CanBeKeptInTheText) {
  EXPECT_EQ(outcome({.stop_strings = {"bc"}, .keeps_stop_text = true}, "abcd"), "()[abc] stop after 3");
  EXPECT_EQ(outcome({.stop_tokens = {'c'}, .keeps_stop_text = true}, "abcd"), "()[abc] stop after 3");
}

TEST(Stops, StringsAreNotSoughtWithinMinTokens) {
  EXPECT_EQ(outcome({.min_tokens = 2, .stop_strings = {"b"}}, "abab$"), "()[aba] stop after 4");
  EXPECT_EQ(outcome({.min_tokens = 1, .stop_strings = {"b"}}, "abab$"), "()[a] stop after 2");
}

TEST(Stops, MatchWholeCharacters) { EXPECT_EQ(outcome({.stop_strings = {"好"}}, "你好吗$"), "()[你] stop after 6"); }

TEST(Stops, IgnoringEosLeavesOnlyTheClientsOwn) {
  EXPECT_EQ(outcome({.max_tokens = 3, .ignores_eos = true}, "a$b"), "()[ab] length after 3");
  EXPECT_EQ(outcome({.ignores_eos = true, .stop_tokens = {'b'}}, "a$bc"), "()[a] stop after 3");
}

TEST(Stops, ApplyToContentAlone) {
  EXPECT_EQ(outcome(chat({.stop_strings = {"x", "think"}}), "axb}think|{response|cxd"), "(axb)[c] stop after 22");
  const std::string reply = "}think|{response|a}response|{tools|" + call("ab") + "}tools|}message|$";
  EXPECT_EQ(outcome(chat({.stop_strings = {"ab"}}), reply),
            fmt::format(R"(()[a] f{{"city":"ab"}} tool_calls after {})", reply.size()));
}

TEST(Text, BadBytesBecomeReplacementCharacters) {
  EXPECT_EQ(outcome({},
                    "a~b\xe4\xbd"
                    "c$"),
            "()[a\uFFFDb\uFFFDc] stop after 7");
  EXPECT_EQ(outcome({.max_tokens = 5}, "你好"), "()[你\uFFFD] length after 5");
  EXPECT_EQ(outcome(chat(), "~}think|{response|a~b$"), "(\uFFFD)[a\uFFFDb] stop after 22");
}

TEST(Text, ControlTokensAreSpelledOnlyOnRequest) {
  EXPECT_EQ(outcome({}, "a{b$"), "()[ab] stop after 4");
  EXPECT_EQ(outcome({.spells_control_tokens = true}, "a{b$"), "()[a<|open|>b] stop after 4");
}

TEST(Channels, NoMarkerReachesTheClient) {
  EXPECT_EQ(outcome(chat(), "r}think|{response|hi}response|}message|$"), "(r)[hi] stop after 40");
  EXPECT_EQ(outcome(chat(), "r}think|{response|hi}message|$"), "(r)[hi] stop after 30");
  EXPECT_EQ(outcome(chat({.max_tokens = 24}), "r}think|{response|hi}response|"), "(r)[hi] length after 24");
}

TEST(Channels, CutOffReasoningStaysReasoning) {
  EXPECT_EQ(outcome(chat({.max_tokens = 3}), "abcd"), "(abc)[] length after 3");
}

TEST(Tools, CallsInAnUnclosedThinkChannelAreReturned) {
  const std::string reply = "r{tools|" + call("Oslo") + call("東京") + "}tools|}message|$";
  EXPECT_EQ(outcome(chat(), reply),
            fmt::format(R"((r)[] f{{"city":"Oslo"}} f{{"city":"東京"}} tool_calls after {})", reply.size()));
}

TEST(Tools, TheLimitInsideACallGivesLength) {
  const std::string reply = "{tools|" + call("Oslo") + call("Paris");
  const auto limit = static_cast<int32_t>(reply.find("ris"));
  EXPECT_EQ(outcome(chat({.max_tokens = limit}), reply),
            fmt::format(R"(()[] f{{"city":"Oslo"}} f{{"city":"Pa length after {})", limit));
}

TEST(Tools, ALimitOnCallsEndsTheReply) {
  const std::string first = "r{tools|" + call("Oslo");
  EXPECT_EQ(outcome(chat({.max_tool_calls = 1}), first + call("Paris")),
            fmt::format(R"((r)[] f{{"city":"Oslo"}} tool_calls after {})", first.size()));
  EXPECT_EQ(outcome(chat({.max_tool_calls = 0}), first), fmt::format("(r)[] stop after {}", first.find("{argument")));
}

}  // namespace
}  // namespace moat::test

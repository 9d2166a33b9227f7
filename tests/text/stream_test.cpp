#include <algorithm>

#include "text/fixtures.h"
#include "text/stop_matcher.h"
#include "text/utf8.h"

namespace moat::test {
namespace {

using Stops = std::vector<std::string>;

template <typename Stream>
std::string push_in_random_steps(Stream& stream, std::string_view text, Dice& dice) {
  std::string joined;
  while (!text.empty()) {
    const size_t size = dice.below(std::min<size_t>(text.size(), 5) + 1);
    joined += stream.push(text.substr(0, size));
    text.remove_prefix(size);
  }
  return joined + stream.finish();
}

TEST(Utf8, HoldsBackAnIncompleteCharacter) {
  Utf8Decoder decoder;
  EXPECT_EQ(decoder.push("a\xf0\x9f"), "a");
  EXPECT_EQ(decoder.push("\x9a"), "");
  EXPECT_EQ(decoder.push("\x80z\xe6"), "🚀z");
  EXPECT_EQ(decoder.finish(), "�");
  EXPECT_EQ(decoder.finish(), "");
}

TEST(Utf8, ReplacesEachLongestInvalidSequence) {
  EXPECT_EQ(to_valid_utf8("x\xffy\x80z"), "x�y�z");
  EXPECT_EQ(to_valid_utf8("\xf0\x9f\x9az"), "�z");
  EXPECT_EQ(to_valid_utf8("\xc0\xaf|\xe0\x80\xaf|\xf0\x8f\xbf\xbf"), "��|���|����") << "overlong";
  EXPECT_EQ(to_valid_utf8("\xed\xa0\x80"), "���") << "a surrogate";
  EXPECT_EQ(to_valid_utf8("\xf4\x90\x80\x80"), "����") << "past U+10FFFF";
  EXPECT_TRUE(is_valid_utf8("\x7f\u0080\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"));
}

TEST(Utf8, OutputDoesNotDependOnTheCuts) {
  Dice dice(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string bytes = dice.join({"a", "é", "東", "🚀", "\xf0", "\x9f", "\xe6", "\xed", "\xa0", "\xff"}, 10);
    Utf8Decoder decoder;
    const std::string text = push_in_random_steps(decoder, bytes, dice);
    ASSERT_EQ(text, to_valid_utf8(bytes));
    ASSERT_TRUE(is_valid_utf8(text));
    ASSERT_EQ(text == bytes, is_valid_utf8(bytes));
  }
}

TEST(Utf8, AnExcerptIsShortValidAndOnOneLine) {
  EXPECT_EQ(quoted_excerpt("a\n\x1b\xff"), "'a\\x0a\\x1b�'");
  EXPECT_EQ(quoted_excerpt(repeat("東", 1000)), "'" + repeat("東", 21) + "...'");
}

TEST(StopMatcher, TheStopThatCompletesEarliestWins) {
  StopMatcher matcher(Stops{"a", "is"});
  EXPECT_EQ(matcher.push(" The user is a"), " The user ");
  EXPECT_EQ(matcher.matched(), "is");
  EXPECT_EQ(matcher.push("more") + matcher.finish(), "");

  EXPECT_EQ(StopMatcher(Stops{"abcd", "bc"}).push("abcd"), "a") << "even if another starts earlier";
  EXPECT_EQ(StopMatcher(Stops{"c", "bc"}).push("abcd"), "a") << "and the longest of a tie";
}

TEST(StopMatcher, HoldsBackOnlyWhatCouldStartAStop) {
  StopMatcher matcher(Stops{"", "END", "京都"});
  EXPECT_EQ(matcher.push("the EN"), "the ");
  EXPECT_EQ(matcher.push("E"), "EN");
  EXPECT_EQ(matcher.push("亮京"), "E亮");
  EXPECT_EQ(matcher.finish(), "京");
  EXPECT_EQ(matcher.push("都"), "都");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(StopMatcher().push("all"), "all");
}

std::string cut_by_search(const std::string& text, const Stops& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest != 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopMatcher, AgreesWithPlainSearchForAnyCuts) {
  Dice dice(2);
  for (int trial = 0; trial < 3000; ++trial) {
    Stops stops(dice.below(5));
    for (std::string& stop : stops) stop = dice.join({"a", "b", "ab", "é"}, 5);
    const std::string text = dice.join({"a", "b", "c", "é"}, 24);
    StopMatcher matcher(stops);
    const std::string kept = push_in_random_steps(matcher, text, dice);
    ASSERT_EQ(kept, cut_by_search(text, stops)) << text << " with " << testing::PrintToString(stops);
    ASSERT_EQ(matcher.stopped(), kept != text);
  }
}

TEST(StopMatcher, FollowsALongNearMatchByteByByte) {
  StopMatcher matcher(Stops{repeat("a", 200'000) + "b"});
  size_t released = 0;
  for (int i = 0; i < 500'000; ++i) released += matcher.push("a").size();
  EXPECT_EQ(released + matcher.push("b").size(), 300'000);
  EXPECT_TRUE(matcher.stopped());
}

}  // namespace
}  // namespace moat::test

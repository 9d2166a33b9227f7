#include <gtest/gtest.h>

#include <set>

#include "loadgen/prose.h"
#include "loadgen/summary.h"

namespace moat::test {
namespace {

using namespace loadgen;

Outcome read_stream(std::string_view events, size_t piece_bytes = 1000) {
  ReplyStream stream({});
  for (size_t at = 0; at < events.size(); at += piece_bytes) stream.push(events.substr(at, piece_bytes), 1);
  stream.finish({}, 2);
  return stream.outcome();
}

TEST(ReplyStream, ReadsEventsHoweverTheyAreCut) {
  constexpr std::string_view kEvents =
      ": keep-alive\r\n\r\ndata:{\"choices\":[{\"text\":\"\",\"token_ids\":[1,2,3]}]}\r\n\r\n"
      "data: {\"choices\":[{\"text\":\"a\",\"finish_reason\":\"length\"}]}";
  for (size_t bytes = 1; bytes <= kEvents.size(); ++bytes) {
    const Outcome outcome = read_stream(kEvents, bytes);
    EXPECT_EQ(outcome.failure.kind, "");
    EXPECT_EQ(outcome.output_tokens, 4);
    EXPECT_EQ(outcome.first_chunk_tokens, 3);
  }
}

TEST(ReplyStream, AReplyThatIsNotWholeIsAFailure) {
  const std::string token = "data: {\"choices\":[{\"delta\":{\"reasoning\":\"a\"}}]}\n\n";
  EXPECT_EQ(read_stream("data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\ndata: [DONE]\n\n").failure.kind,
            "no_tokens");
  EXPECT_EQ(read_stream(token).failure.kind, "truncated");
  EXPECT_EQ(read_stream(token + "data: {\"error\":{}}\n\ndata: [DONE]\n\n").failure.kind, "stream_error");
  EXPECT_EQ(read_stream(token + "data: {\"choi\n\ndata: [DONE]\n\n").failure.kind, "malformed");
  EXPECT_EQ(read_stream(token + "data: [DONE]\n\n").failure.kind, "");
}

TEST(ReplyStream, AReplyInOneChunkHasNoTimeForAToken) {
  const Outcome outcome = read_stream(
      "data: {\"choices\":[{\"text\":\"a b c\"}]}\n\ndata: {\"usage\":{\"completion_tokens\":3}}\n\ndata: [DONE]\n");
  EXPECT_EQ(outcome.output_tokens, 3);
  EXPECT_EQ(outcome.tpot_ms(), std::nullopt);
}

TEST(ServerMetrics, AreSummedOverLabelsWithoutTheirPrefix) {
  EXPECT_EQ(parse_metrics(
                "# HELP a b\nvllm:hits{model=\"a: }b\"} 1.5\nvllm:hits{model=\"c\"} 2e1 1700\nup 1\nbad NaN\nodd{\n"),
            (ServerMetrics{{"hits", 21.5}, {"up", 1}}));
}

TEST(Spread, InterpolatesPercentiles) {
  const Spread spread = spread_of({40, 10, 30, 20}).value_or(Spread{});
  EXPECT_DOUBLE_EQ(spread.median, 25);
  EXPECT_DOUBLE_EQ(spread.p90, 37);
  EXPECT_DOUBLE_EQ(spread.p99, 39.7);
}

TEST(Prose, RepeatsNoPassage) {
  constexpr size_t kPassageBytes = 64;
  const std::string text = make_prose(7, 50'000);
  std::set<std::string_view> passages;
  for (size_t at = 0; at + kPassageBytes <= text.size(); ++at) {
    ASSERT_TRUE(passages.insert(std::string_view(text).substr(at, kPassageBytes)).second) << at;
  }
  EXPECT_TRUE(text.starts_with(make_prose(7, 123)));
}

}  // namespace
}  // namespace moat::test

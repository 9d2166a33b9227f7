#pragma once

#include <optional>
#include <string>
#include <vector>

#include "loadgen/transport.h"

namespace moat::loadgen {

// What one request did. Times are the transport's, in seconds.
struct Outcome {
  Failure failure;
  double sent = 0;
  std::optional<double> first_token;   // of any kind, reasoning included
  std::optional<double> first_answer;  // that is not reasoning
  double last_token = 0;
  double ended = 0;

  bool has_usage = false;  // if not, output tokens are counted as chunks
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  int64_t first_chunk_tokens = 1;
  std::optional<int64_t> cached_tokens;

  // What was asked for. The input is 0 where it is not known.
  int64_t wanted_input_tokens = 0;
  int64_t wanted_output_tokens = 0;
  bool is_long = false;

  // These are for a request that did not fail.
  double ttft_ms() const { return 1e3 * (first_token.value_or(sent) - sent); }
  double e2e_ms() const { return 1e3 * (last_token - sent); }
  // Absent if the whole reply came at once.
  std::optional<double> tpot_ms() const;
};

struct ReplyText {
  std::string reasoning;
  std::string answer;
  std::vector<TokenId> token_ids;
};

// Reads the server-sent events of a chat or text completion, however they are cut.
class ReplyStream {
 public:
  explicit ReplyStream(const Outcome& asked) : outcome_(asked) {}

  void push(std::string_view bytes, double now_seconds);
  void finish(const Failure& failure, double now_seconds);

  const Outcome& outcome() const { return outcome_; }
  const ReplyText& text() const { return text_; }

 private:
  void read_line(std::string_view line, double now_seconds);
  void read_chunk(std::string_view data, double now_seconds);

  Outcome outcome_;
  ReplyText text_;
  std::string pending_;
  int64_t counted_tokens_ = 0;
  bool has_finished_ = false;
};

}  // namespace moat::loadgen

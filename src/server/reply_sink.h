#pragma once

#include <optional>
#include <vector>

#include "ops/sampling.h"
#include "server/api_error.h"
#include "text/reply.h"

namespace moat {

enum class Finish { kStop, kLength, kToolCalls };

constexpr std::string_view finish_name(Finish finish) {
  return finish == Finish::kStop ? "stop" : finish == Finish::kLength ? "length" : "tool_calls";
}

// What one step added to one choice, cut at any stop.
struct ChoiceDelta {
  std::vector<TokenId> tokens;
  std::vector<TokenScore> scores;         // one for each token, if asked for
  std::vector<TokenScore> prompt_scores;  // the next ones, from the prompt's second token
  std::vector<ReplyEvent> events;         // a run of text of one kind is one event
  int32_t reasoning_tokens = 0;           // the tokens behind its reasoning events
  std::optional<Finish> finish;
  std::string stop_string;  // if one ended the choice
};

// A prompt counts once, however many choices it has.
struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

// Takes a job's output, on one thread. Unless the job is cancelled, the last call is finish or fail.
class ReplySink {
 public:
  virtual ~ReplySink() = default;
  virtual void add(int32_t choice, const ChoiceDelta& delta, const Usage& so_far) = 0;
  virtual void finish(const Usage& usage) = 0;
  virtual void fail(const ApiError& error) = 0;
};

}  // namespace moat

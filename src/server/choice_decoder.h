#pragma once

#include <memory>

#include "server/job.h"
#include "server/reply_sink.h"
#include "text/stop_matcher.h"

namespace moat {

// Turns one choice's updates into text and finds its end. It goes a token at a time, so the sum of its deltas does not
// depend on how tokens fall into steps.
class ChoiceDecoder {
 public:
  // `job` and `text` must outlive it.
  ChoiceDecoder(const Job& job, const TextModel& text, StopMatcher stops);

  // For updates that report no failure, until a delta has a finish.
  ChoiceDelta decode(Update update);

  int32_t tokens() const { return tokens_; }

 private:
  void route_parsed_events(ChoiceDelta& delta);
  void route_content(std::string text, ChoiceDelta& delta);
  void release_held_content(ChoiceDelta& delta);
  Finish natural_finish() const { return completed_calls_ > 0 ? Finish::kToolCalls : Finish::kStop; }

  const Job& job_;
  std::unique_ptr<ReplyParser> parser_;
  StopMatcher stops_;
  std::vector<ReplyEvent> parsed_;
  int32_t tokens_ = 0;
  int32_t tokens_at_last_event_ = 0;
  int32_t completed_calls_ = 0;
};

}  // namespace moat

#pragma once

#include <string>
#include <string_view>

#include "server/job.h"

// From the bodies of Anthropic's Messages API to jobs. Both functions throw an ApiError for a field that they cannot
// honour.
namespace moat::anthropic {

struct ReplyOptions {
  std::string model_name;
  bool streams = false;
  bool shows_thinking = true;
  int32_t max_tokens = 0;
};

struct Call {
  Job job;
  ReplyOptions reply;
};

Call read_message(std::string_view body, const ServedModel& model);

// The length of the body's prompt, whether or not it fits in the context.
int64_t count_tokens(std::string_view body, const ServedModel& model);

}  // namespace moat::anthropic

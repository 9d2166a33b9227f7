#pragma once

#include <string>
#include <string_view>

#include "server/job.h"
#include "server/responses/input.h"

// From the bodies of OpenAI's Responses API to jobs. Both functions throw an ApiError for a field that they cannot
// honour.
namespace moat::responses {

struct ReplyOptions {
  std::string echoed_members;  // the request's settings, which every response object repeats
  bool streams = false;
  bool has_summary = false;
  bool has_packed_reasoning = false;
  NamespacedTools namespaced_tools;
};

struct Call {
  Job job;
  ReplyOptions reply;
};

Call read_request(std::string_view body, const ServedModel& model);

// The length of the body's prompt, whether or not it fits in the context.
int64_t count_tokens(std::string_view body, const ServedModel& model);

}  // namespace moat::responses

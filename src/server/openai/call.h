#pragma once

#include <memory>
#include <string>

#include "server/job.h"

namespace moat::openai {

// How a reply is to be written.
struct ReplyOptions {
  std::string model_name;
  bool streams = false;
  bool streams_final_usage = false;
  bool streams_running_usage = false;
  bool echoes_prompt = false;
  bool returns_token_ids = false;
  bool returns_prompt_ids = false;
  bool names_tokens_by_id = false;  // in log-probabilities
};

// A request to either of the two generating routes.
struct Call {
  Job job;
  JobParams params;
  ReplyOptions reply;
};

}  // namespace moat::openai

#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace moat {

struct AccessOptions {
  std::vector<std::string> client_keys;  // with none, clients need no key
  std::string operator_key;              // if empty, every client is an operator
  std::vector<std::string> allowed_origins;
};

struct JobLimits {
  int64_t max_waiting_sequences = 4096;
  int64_t max_prompt_tokens = 256 * kMiB;  // of all unfinished jobs
  int64_t max_whole_reply_bytes = 256 * kMiB;
};

struct ServiceOptions {
  AccessOptions access;
  JobLimits limits;
};

}  // namespace moat

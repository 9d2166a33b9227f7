#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/served_model.h"

namespace moat {

inline constexpr int32_t kMaxChoices = 1024;                  // over all of a job's prompts
inline constexpr int64_t kMaxJobPromptTokens = 16 * 1048576;  // over all of its choices
inline constexpr double kMaxTemperature = 100;

// What a client asks for, whatever API it speaks. Choice c continues prompt c / choices_per_prompt.
struct Job {
  std::vector<std::vector<TokenId>> prompts;
  int32_t choices_per_prompt = 1;
  // If set, the one prompt is its rendering and replies are read as chat. Otherwise they are plain text.
  std::optional<Conversation> conversation;

  int32_t max_tokens = INT32_MAX;  // the context limit also applies
  int32_t min_tokens = 0;          // no stop ends a choice within this many
  std::optional<uint64_t> seed;
  Sampler sampler;  // but for its seed; temperature, top_k and top_p may be past where they matter
  std::map<TokenId, float> biases;
  bool scores_prompt = false;
  std::string cache_salt;

  bool ignores_eos = false;
  std::vector<TokenId> stop_tokens;       // beside the model's own
  std::vector<std::string> stop_strings;  // looked for in content, not in reasoning or tool calls
  int32_t max_tool_calls = INT32_MAX;
  bool keeps_stop_text = false;
  bool spells_control_tokens = false;  // in plain text

  std::shared_ptr<const Grammar> grammar;  // set by check_job

  int32_t choices() const { return static_cast<int32_t>(prompts.size()) * choices_per_prompt; }
  const std::vector<TokenId>& prompt_of(int32_t choice) const { return prompts[choice / choices_per_prompt]; }
};

// The fields to blame in an API's own terms. `max_tokens` is empty if the client set no limit.
struct JobParams {
  std::string prompt;
  std::string max_tokens;
  std::string response_format = "response_format";
  std::string tools = "tools";
};

// Throws an ApiError unless the model can run the job as it stands. Then compiles its grammar, if it needs one.
void check_job(Job& job, const ServedModel& model, const JobParams& params);

// One for each choice of a checked job.
std::vector<Request> make_requests(const Job& job, const ServedModel& model);

// Differs between calls and between runs.
uint64_t fresh_random_bits();

}  // namespace moat

#include "server/job.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/random.h"
#include "server/api_error.h"
#include "server/job_grammar.h"

namespace moat {
namespace {

std::set<TokenId> all_stop_tokens(const Job& job, const ServedModel& model) {
  std::set<TokenId> tokens(job.stop_tokens.begin(), job.stop_tokens.end());
  if (!job.ignores_eos) {
    tokens.insert(model.info().eos_tokens.begin(), model.info().eos_tokens.end());
    if (job.conversation) {
      for (const TokenId token : model.text.chat_format->stop_tokens()) tokens.insert(token);
    }
  }
  std::erase_if(tokens, [&](TokenId token) { return token < 0 || token >= model.info().vocab_size; });
  return tokens;
}

// Settings at their extremes become the plain ones that kernels expect.
Sampler make_sampler(Sampler sampler, uint64_t seed, int32_t vocab_size) {
  constexpr float kMinTemperature = 1e-5F;
  sampler.seed = seed;
  if (sampler.temperature < kMinTemperature) sampler.temperature = 0;
  if (sampler.top_k < 0 || sampler.top_k >= vocab_size) sampler.top_k = 0;
  // The best token alone always has this much.
  if (sampler.top_p * vocab_size <= 1) {
    sampler.top_p = 1;
    sampler.top_k = 1;
  }
  return sampler;
}

// min_tokens is a ban on the stop tokens, which shares the table of biases.
std::vector<LogitBias> make_biases(const Job& job, const std::set<TokenId>& stop_tokens, int32_t prompt_tokens) {
  std::map<TokenId, LogitBias> by_token;
  for (const auto& [token, value] : job.biases) by_token[token].value = value;
  if (job.min_tokens > 0) {
    // The prompt's last row draws the first token.
    for (const TokenId token : stop_tokens) by_token[token].banned_before = prompt_tokens - 1 + job.min_tokens;
  }
  std::vector<LogitBias> biases;
  biases.reserve(by_token.size());
  for (const auto& [token, bias] : by_token) biases.push_back({token, bias.value, bias.banned_before});
  return biases;
}

void check_prompt(const std::vector<TokenId>& prompt, const Job& job, const ModelInfo& info, const JobParams& params) {
  if (prompt.empty()) throw ApiError(400, params.prompt + " is empty; send at least one token", params.prompt);
  if (const TokenId largest = std::ranges::max(prompt); largest >= info.vocab_size) {
    throw ApiError(400,
                   fmt::format("{} holds token {}, but the model's vocabulary has {}; its tokenizer does not match it",
                               params.prompt, largest, info.vocab_size),
                   params.prompt);
  }

  const int64_t room = info.max_context - std::ssize(prompt);
  const auto too_long = [&](const std::string& param, const std::string& remedy) {
    return ApiError(400,
                    fmt::format("This model's maximum context length is {} tokens, and the prompt has {}; {}",
                                info.max_context, prompt.size(), remedy),
                    param, "context_length_exceeded");
  };
  if (room < std::min(job.max_tokens, 1)) {
    throw too_long(params.prompt, "shorten it, or start the server with a larger --context-length");
  }
  if (!params.max_tokens.empty() && job.max_tokens > room) {
    throw too_long(params.max_tokens,
                   fmt::format("lower {} from {} to {} or less", params.max_tokens, job.max_tokens, room));
  }
  if (job.min_tokens > room) throw too_long("min_tokens", fmt::format("lower min_tokens to {} or less", room));
}

}  // namespace

void check_job(Job& job, const ServedModel& model, const JobParams& params) {
  if (job.choices() > kMaxChoices) {
    throw ApiError(400, fmt::format("n times the number of prompts is {}; the limit is {}", job.choices(), kMaxChoices),
                   "n");
  }
  if (job.min_tokens > job.max_tokens) {
    throw ApiError(400, fmt::format("min_tokens is over the limit of {} tokens; raise max_tokens", job.max_tokens),
                   "min_tokens");
  }
  int64_t tokens = 0;
  for (const auto& prompt : job.prompts) {
    check_prompt(prompt, job, model.info(), params);
    tokens += std::ssize(prompt) * job.choices_per_prompt;
  }
  if (tokens > kMaxJobPromptTokens) {
    throw ApiError(400, fmt::format("n times the prompt tokens is {}; the limit is {}", tokens, kMaxJobPromptTokens),
                   "n");
  }

  const std::set<TokenId> stop_tokens = all_stop_tokens(job, model);
  if (job.min_tokens > 0 && std::ssize(stop_tokens) == model.info().vocab_size) {
    throw ApiError(400, "min_tokens cannot be met, since every token is a stop token", "min_tokens");
  }
  if (make_biases(job, stop_tokens, 1).size() > kMaxLogitBiases) {
    throw ApiError(
        400,
        fmt::format("logit_bias and the stop tokens that min_tokens bans may name {} tokens in all", kMaxLogitBiases),
        "logit_bias");
  }
  job.grammar = make_grammar(job, model, params);
}

std::vector<Request> make_requests(const Job& job, const ServedModel& model) {
  const std::set<TokenId> stop_tokens = all_stop_tokens(job, model);
  std::vector<Request> requests;
  requests.reserve(job.choices());
  for (const auto& prompt : job.prompts) {
    const auto length = static_cast<int32_t>(prompt.size());
    const uint64_t seed = job.seed ? *job.seed : fresh_random_bits();
    for (int32_t choice = 0; choice < job.choices_per_prompt; ++choice) {
      const uint64_t choice_seed = choice == 0 ? seed : random_bits(seed, choice);
      requests.push_back({.prompt = prompt,
                          .max_tokens = std::min(job.max_tokens, model.info().max_context - length),
                          .stop_tokens = {stop_tokens.begin(), stop_tokens.end()},
                          .sampler = make_sampler(job.sampler, choice_seed, model.info().vocab_size),
                          .biases = make_biases(job, stop_tokens, length),
                          .scores_prompt = job.scores_prompt,
                          .cache_salt = job.cache_salt,
                          .grammar = job.grammar});
    }
  }
  return requests;
}

uint64_t fresh_random_bits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace moat

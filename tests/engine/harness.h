#pragma once

#include "engine/start.h"
#include "support/models.h"

namespace moat::test {

// The CPU's kernels, driven as a GPU is: graphs of padded batches, and two plans in flight. All of its memory starts
// full of NaN, and the engine's thread may allocate none.
Backend make_gpu_like_backend();

EngineOptions nano_options();

// Greedy unless changed, with log-probabilities.
Request text_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt = 0);
Request sampled_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt);

// Greedy, under a ScrambledGrammar.
Request masked_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt);
// How many of its tokens were not the model's favourite. Throws if any was not the best that the grammar allowed.
int32_t count_forced_tokens(const Request& request, const Update& output);

// Submits them together, and joins each one's updates.
std::vector<Update> generate(Generator& engine, const std::vector<Request>& requests);
inline Update generate(Generator& engine, const Request& request) { return generate(engine, std::vector{request})[0]; }

// Two ways of rounding to bf16 differ by about 0.01 on k3-nano, and a wrong state by over 1.
inline constexpr double kRoundingNats = 0.05;

double mean_gap(std::span<const TokenScore> left, std::span<const TokenScore> right);
std::vector<TokenScore> score_prompt(Generator& engine, std::vector<TokenId> prompt);
// How far an output's log-probabilities are from those that a cold prefill gives the same tokens.
double gap_to_prefill(Generator& engine, const Request& request, const Update& output);

}  // namespace moat::test

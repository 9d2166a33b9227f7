#pragma once

#include "engine/start.h"
#include "support/models.h"

namespace moat::test {

// The CPU's kernels, driven as a GPU is: graphs of padded batches, and two plans in flight. All of its memory starts
// full of NaN.
Backend make_gpu_like_backend();

EngineOptions nano_options();

// Greedy unless changed, with log-probabilities.
Request text_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt = 0);

// Submits them together, and joins each one's updates.
std::vector<Update> generate(Generator& engine, const std::vector<Request>& requests);
inline Update generate(Generator& engine, const Request& request) { return generate(engine, std::vector{request})[0]; }

}  // namespace moat::test

#pragma once

#include <iosfwd>
#include <span>

#include "loadgen/endpoint.h"

// Checks of a server's answers. They print what they find.
namespace moat::loadgen {

// Saves a trusted server's log-probabilities on some fixed prompts.
void record_logprobs(const Endpoint& endpoint, const std::filesystem::path& file, std::ostream& out);

// True if this server differs from the recorded one by no more than rounding.
bool check_logprobs(const Endpoint& endpoint, const std::filesystem::path& file, std::ostream& out);

// Hides a number at three depths of a prompt of each length, and asks for it. True if it is always found.
bool check_retrieval(const Endpoint& endpoint, std::span<const int32_t> lengths, std::ostream& out);

}  // namespace moat::loadgen

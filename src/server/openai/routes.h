#pragma once

#include <span>

#include "server/route.h"

namespace moat::openai {

// The completion routes, the list of models, and vLLM's two for tokens.
std::span<const Route> routes();

}  // namespace moat::openai

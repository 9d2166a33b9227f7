#pragma once

#include <span>

#include "server/route.h"

namespace moat {

// For watching and steering the server, under SGLang's and vLLM's names.
std::span<const Route> control_routes();

}  // namespace moat

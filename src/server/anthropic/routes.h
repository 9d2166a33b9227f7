#pragma once

#include <span>

#include "server/route.h"

namespace moat::anthropic {

std::span<const Route> routes();

}  // namespace moat::anthropic

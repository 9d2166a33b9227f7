#pragma once

#include <span>

#include "server/route.h"

namespace moat::responses {

std::span<const Route> routes();

}  // namespace moat::responses

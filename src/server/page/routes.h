#pragma once

#include <span>

#include "server/route.h"

namespace moat::page {

std::span<const Route> routes();

}  // namespace moat::page

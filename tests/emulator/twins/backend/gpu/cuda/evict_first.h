#pragma once

#include "backend/gpu/portable/kda_state_part.h"

namespace moat::gpu {

using EvictFirstAccess = kda::PlainAccess;

}  // namespace moat::gpu

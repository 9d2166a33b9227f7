#pragma once

#include "backend/gpu/gpu.h"

namespace moat::gpu {

// What launch() calls, so that the runtime's error handling is compiled once.
void launch_untyped(const Gpu& gpu, const void* kernel, const LaunchShape& shape, void** arguments);

}  // namespace moat::gpu

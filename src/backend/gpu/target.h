#pragma once

// The one place where portable code meets a vendor. cuda/target.h lists what a target provides.
#if defined(__CUDACC__)
#include "backend/gpu/cuda/target.h"
#elif defined(__HIP__)
#include "backend/gpu/hip/target.h"
#else
#error "Kernels need a GPU compiler, or the emulator's twin of this header"
#endif

#pragma once

#include <string_view>

#include "backend/gpu/runtime/api.h"
#include "base/error.h"

namespace moat::gpu {

// `action` completes "CUDA failed to".
inline void check_cuda(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  throw InternalError("{} failed to {}: {} ({})", kRuntimeName, action, cudaGetErrorString(status),
                      cudaGetErrorName(status));
}

// The current GPU belongs to the thread, and the thread that uses a device may change.
inline void select_gpu(int index) { check_cuda(cudaSetDevice(index), "select the GPU"); }

}  // namespace moat::gpu

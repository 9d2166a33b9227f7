#pragma once

#include <optional>
#include <string>

#include "ops/ops.h"

// The CUDA back end. These functions exist only if MOAT_HAS_CUDA is defined.
namespace moat {

enum class GpuKernels {
  kBest,
  kMma,       // what a GPU other than Hopper runs
  kPortable,  // what any vendor's GPU runs
};

// The cause and its remedy, or nothing if the GPU is usable.
std::optional<std::string> why_no_cuda_gpu(int32_t gpu_index = 0);

// Throws an InputError if the GPU is not usable.
Backend make_cuda_backend(GpuKernels kernels = GpuKernels::kBest, int32_t gpu_index = 0);

}  // namespace moat

#pragma once

#include <optional>
#include <string>

#include "ops/kernel_table.h"
#include "ops/ops.h"

// The GPU back end. A build has CUDA's, HIP's or neither, and these functions exist only if MOAT_HAS_GPU is defined.
namespace moat {

// As --device spells it.
#if defined(MOAT_HAS_HIP)
inline constexpr std::string_view kGpuBackend = "hip";
#elif defined(MOAT_HAS_CUDA)
inline constexpr std::string_view kGpuBackend = "cuda";
#else
inline constexpr std::string_view kGpuBackend;
#endif

enum class GpuKernels {
  kBest,
  kMma,       // what an NVIDIA GPU other than Hopper runs
  kPortable,  // what any vendor's GPU runs
};

// The cause and its remedy, or nothing if the GPU is usable.
std::optional<std::string> why_no_gpu(int32_t gpu_index = 0);

// Throws an InputError if the GPU is not usable. The fast kernels consult `table` at each launch.
Backend make_gpu_backend(GpuKernels kernels = GpuKernels::kBest, int32_t gpu_index = 0,
                         std::shared_ptr<const KernelTable> table = std::make_shared<KernelTable>());

// The same, with fast kernels paired with their portable twins in a TwinnedOps, so that the engine can check them.
Backend make_twinned_gpu_backend(GpuKernels kernels, int32_t gpu_index, std::shared_ptr<const KernelTable> table);

}  // namespace moat

#pragma once

#include "backend/gpu/gpu.h"
#include "ops/ops.h"

namespace moat::emulator {

// Few SMs keep grids small, and the least shared memory of any supported GPU shows that every op can run there.
inline constexpr gpu::Gpu kGpu{.sm_count = 8, .compute_capability = 86, .max_shared_bytes = 99 * kKiB};

// Each buffer ends at a page that faults when touched.
std::unique_ptr<Device> make_device();

template <typename GpuOps, typename... Args>
Backend make_backend(Args... args) {
  return {make_device(), std::make_unique<GpuOps>(kGpu, args...)};
}

}  // namespace moat::emulator

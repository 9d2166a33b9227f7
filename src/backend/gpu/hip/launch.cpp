#include "backend/gpu/hip/launch.h"

#include "backend/gpu/runtime/check.h"

namespace moat::gpu {

// A kernel may take all of the LDS without asking first.
void launch_untyped(const Gpu& gpu, const void* kernel, const LaunchShape& shape, void** arguments) {
  const auto to_dim3 = [](Extent extent) { return dim3(extent.x, extent.y, extent.z); };
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;
  select_gpu(gpu.index);
  check_cuda(hipLaunchKernel(kernel, to_dim3(shape.grid), to_dim3(shape.block), arguments, shape.shared_bytes,
                             static_cast<hipStream_t>(gpu.stream)),
             "launch a kernel");
}

}  // namespace moat::gpu

#include "backend/gpu/cuda/launch.h"

#include <array>

#include "backend/gpu/cuda/check.h"

namespace moat::gpu {
namespace {

constexpr int64_t kMaxPortableClusterBlocks = 8;

int64_t volume(Extent extent) { return int64_t{extent.x} * extent.y * extent.z; }

dim3 to_dim3(Extent extent) {
  return {static_cast<unsigned>(extent.x), static_cast<unsigned>(extent.y), static_cast<unsigned>(extent.z)};
}

// Never lowers the limit, which a graph may rely on.
void allow_shared_bytes(const void* kernel, int32_t bytes) {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  if (attributes.maxDynamicSharedSizeBytes >= bytes) return;
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "give a kernel its shared memory");
}

}  // namespace

void launch_untyped(const Gpu& gpu, const void* kernel, const LaunchShape& shape, void** arguments) {
  if (volume(shape.grid) == 0) return;
  select_gpu(gpu.index);
  if (shape.shared_bytes > 0) allow_shared_bytes(kernel, shape.shared_bytes);

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (gpu.compute_capability >= 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (volume(shape.cluster) > 1) {
    const dim3 cluster = to_dim3(shape.cluster);
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {cluster.x, cluster.y, cluster.z};
  }
  if (volume(shape.cluster) > kMaxPortableClusterBlocks) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1), "allow a large cluster");
  }

  const cudaLaunchConfig_t config{.gridDim = to_dim3(shape.grid),
                                  .blockDim = to_dim3(shape.block),
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(gpu.stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  check_cuda(cudaLaunchKernelExC(&config, kernel, arguments), "launch a kernel");
}

}  // namespace moat::gpu

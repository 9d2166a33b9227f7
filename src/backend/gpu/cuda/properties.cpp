#include "backend/gpu/cuda/properties.h"

#include "backend/gpu/cuda/check.h"

namespace moat::gpu {
namespace {

// What good kernels reach of the data sheet's rates.
constexpr double kMemoryEfficiency = 0.9;
constexpr double kTensorEfficiency = 0.7;

int attribute(int32_t index, cudaDeviceAttr which) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, which, index), "describe the GPU");
  return value;
}

// Of one SM's bf16 tensor cores.
double flops_per_cycle(int32_t compute_capability) {
  if (compute_capability == 80) return 2048;
  if (compute_capability / 10 == 9) return 4096;
  if (compute_capability / 10 == 10) return 8192;
  return 1024;
}

}  // namespace

Gpu describe_gpu(int32_t index, void* stream) {
  return {.index = index,
          .stream = stream,
          .sm_count = attribute(index, cudaDevAttrMultiProcessorCount),
          .compute_capability = 10 * attribute(index, cudaDevAttrComputeCapabilityMajor) +
                                attribute(index, cudaDevAttrComputeCapabilityMinor),
          .max_shared_bytes = attribute(index, cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

DeviceInfo device_info(const Gpu& gpu) {
  select_gpu(gpu.index);
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, gpu.index), "describe the GPU");
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "measure the GPU's memory");

  const double transfers_per_second = 2 * 1e3 * attribute(gpu.index, cudaDevAttrMemoryClockRate);
  const double cycles_per_second = 1e3 * attribute(gpu.index, cudaDevAttrClockRate);
  return {.backend = "cuda",
          .name = properties.name,
          .is_gpu = true,
          .total_bytes = static_cast<int64_t>(total_bytes),
          .free_bytes = static_cast<int64_t>(free_bytes),
          .bytes_per_second = kMemoryEfficiency * transfers_per_second * properties.memoryBusWidth / 8,
          .flops_per_second =
              kTensorEfficiency * cycles_per_second * gpu.sm_count * flops_per_cycle(gpu.compute_capability)};
}

}  // namespace moat::gpu

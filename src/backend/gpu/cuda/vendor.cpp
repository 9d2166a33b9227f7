#include "backend/gpu/runtime/vendor.h"

#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/runtime/check.h"

namespace moat::gpu {
namespace {

constexpr int32_t kMinComputeCapability = 80;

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

std::optional<std::string> why_not_visible(int32_t index) {
  int driver_version = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) {
    return "no NVIDIA driver is installed";
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}, and this build needs {}: update it, or use an older nvcc",
                       driver_version / 1000, CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) {
    return fmt::format("{}: check nvidia-smi and CUDA_VISIBLE_DEVICES", cudaGetErrorString(status));
  }
  if (index < 0 || index >= count) {
    return fmt::format("there is no GPU {} among the {} visible: check CUDA_VISIBLE_DEVICES", index, count);
  }
  return std::nullopt;
}

std::optional<std::string> why_kernels_cannot_run(const Gpu& gpu) {
  if (gpu.compute_capability < kMinComputeCapability) {
    return fmt::format("GPU {} is sm_{}, and moat needs sm_{} (Ampere) or later", gpu.index, gpu.compute_capability,
                       kMinComputeCapability);
  }
  try {
    PortableOps(gpu).fake_collective({});
  } catch (const InternalError& error) {
    return fmt::format("{}; check that GPU {} is free, and that MOAT_CUDA_ARCHS had {} for this build", error.what(),
                       gpu.index, gpu.compute_capability);
  }
  return std::nullopt;
}

Gpu describe_gpu(int32_t index, void* stream) {
  return {.index = index,
          .stream = stream,
          .sm_count = attribute(index, cudaDevAttrMultiProcessorCount),
          .compute_capability = 10 * attribute(index, cudaDevAttrComputeCapabilityMajor) +
                                attribute(index, cudaDevAttrComputeCapabilityMinor),
          .max_shared_bytes = attribute(index, cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

std::string uuid_of(int32_t index) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index), "describe the GPU");
  return {std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)};
}

Buffer allocate_for_peers(int64_t bytes, Device& device) { return device.allocate(bytes); }

void describe_model(const Gpu& gpu, DeviceInfo& info) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, gpu.index), "describe the GPU");
  const double transfers_per_second = 2 * 1e3 * attribute(gpu.index, cudaDevAttrMemoryClockRate);
  const double cycles_per_second = 1e3 * attribute(gpu.index, cudaDevAttrClockRate);
  info.name = properties.name;
  info.bytes_per_second = kMemoryEfficiency * transfers_per_second * properties.memoryBusWidth / 8;
  info.flops_per_second =
      kTensorEfficiency * cycles_per_second * gpu.sm_count * flops_per_cycle(gpu.compute_capability);
}

std::unique_ptr<Ops> make_fast_ops(const Gpu& gpu, GpuKernels kernels, std::shared_ptr<const KernelTable> table) {
  return std::make_unique<CudaOps>(gpu, kernels == GpuKernels::kBest, std::move(table));
}

}  // namespace moat::gpu

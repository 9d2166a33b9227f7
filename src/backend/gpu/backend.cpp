#include "backend/gpu/backend.h"

#include "backend/gpu/cuda/check.h"
#include "backend/gpu/cuda/cuda_device.h"
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/properties.h"

namespace moat {
namespace {

constexpr int32_t kMinComputeCapability = 80;

std::optional<std::string> why_not_visible(int32_t gpu_index) {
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
  if (gpu_index < 0 || gpu_index >= count) {
    return fmt::format("there is no GPU {} among the {} visible: check CUDA_VISIBLE_DEVICES", gpu_index, count);
  }
  return std::nullopt;
}

std::optional<std::string> why_kernels_cannot_run(const gpu::Gpu& gpu) {
  if (gpu.compute_capability < kMinComputeCapability) {
    return fmt::format("GPU {} is sm_{}, and moat needs sm_{} (Ampere) or later", gpu.index, gpu.compute_capability,
                       kMinComputeCapability);
  }
  try {
    gpu::PortableOps(gpu).fake_collective({});
  } catch (const InternalError& error) {
    return fmt::format("{}; check that GPU {} is free, and that MOAT_CUDA_ARCHS had {} for this build", error.what(),
                       gpu.index, gpu.compute_capability);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_no_cuda_gpu(int32_t gpu_index) {
  if (auto reason = why_not_visible(gpu_index)) return reason;
  return why_kernels_cannot_run(gpu::describe_gpu(gpu_index, nullptr));
}

Backend make_cuda_backend(GpuKernels kernels, int32_t gpu_index) {
  if (const auto reason = why_no_cuda_gpu(gpu_index)) throw InputError("Cannot use CUDA: {}", *reason);
  auto device = std::make_unique<gpu::CudaDevice>(gpu_index);
  const gpu::Gpu gpu = device->gpu();
  if (kernels == GpuKernels::kPortable) return {std::move(device), std::make_unique<gpu::PortableOps>(gpu)};
  return {std::move(device), std::make_unique<gpu::CudaOps>(gpu, kernels == GpuKernels::kBest)};
}

}  // namespace moat

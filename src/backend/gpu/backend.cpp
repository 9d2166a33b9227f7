#include "backend/gpu/backend.h"

#include "backend/gpu/portable/portable_ops.h"
#include "backend/gpu/runtime/check.h"
#include "backend/gpu/runtime/gpu_device.h"
#include "backend/gpu/runtime/vendor.h"
#include "ops/twinned_ops.h"

namespace moat {

std::optional<std::string> why_no_gpu(int32_t gpu_index) {
  if (auto reason = gpu::why_not_visible(gpu_index)) return reason;
  return gpu::why_kernels_cannot_run(gpu::describe_gpu(gpu_index, nullptr));
}

Backend make_gpu_backend(GpuKernels kernels, int32_t gpu_index, std::shared_ptr<const KernelTable> table) {
  if (const auto reason = why_no_gpu(gpu_index)) throw InputError("Cannot use {}: {}", gpu::kRuntimeName, *reason);
  auto device = std::make_unique<gpu::GpuDevice>(gpu_index);
  const gpu::Gpu gpu = device->gpu();
  if (kernels == GpuKernels::kPortable) return {std::move(device), std::make_unique<gpu::PortableOps>(gpu)};
  return {std::move(device), gpu::make_fast_ops(gpu, kernels, std::move(table))};
}

Backend make_twinned_gpu_backend(GpuKernels kernels, int32_t gpu_index, std::shared_ptr<const KernelTable> table) {
  Backend backend = make_gpu_backend(kernels, gpu_index, std::move(table));
  if (kernels == GpuKernels::kPortable) return backend;
  const gpu::Gpu& gpu = dynamic_cast<gpu::GpuDevice&>(*backend.device).gpu();
  backend.ops = std::make_unique<TwinnedOps>(std::move(backend.ops), std::make_unique<gpu::PortableOps>(gpu));
  return backend;
}

}  // namespace moat

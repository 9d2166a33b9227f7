#pragma once

#include <optional>
#include <string>

#include "backend/gpu/backend.h"
#include "backend/gpu/gpu.h"

// What differs by more than its spelling. cuda/vendor.cpp and hip/vendor.cpp each define all of it.
namespace moat::gpu {

// Each gives the cause and its remedy, or nothing if all is well.
std::optional<std::string> why_not_visible(int32_t index);
std::optional<std::string> why_kernels_cannot_run(const Gpu& gpu);

Gpu describe_gpu(int32_t index, void* stream);

std::string uuid_of(int32_t index);

// Memory in which a running kernel sees what another GPU writes.
Buffer allocate_for_peers(int64_t bytes, Device& device);

// Fills in the name and the rates.
void describe_model(const Gpu& gpu, DeviceInfo& info);

// `kernels` is not kPortable.
std::unique_ptr<Ops> make_fast_ops(const Gpu& gpu, GpuKernels kernels, std::shared_ptr<const KernelTable> table);

}  // namespace moat::gpu

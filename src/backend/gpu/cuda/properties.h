#pragma once

#include "backend/gpu/gpu.h"
#include "ops/device.h"

namespace moat::gpu {

Gpu describe_gpu(int32_t index, void* stream);
DeviceInfo device_info(const Gpu& gpu);

}  // namespace moat::gpu

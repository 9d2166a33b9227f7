#pragma once

#include "backend/gpu/gpu.h"
#include "ops/mla.h"

namespace moat::gpu::sm90 {

void mla_attend_slice(const Gpu& gpu, const MlaAttendSliceArgs& args);

}  // namespace moat::gpu::sm90

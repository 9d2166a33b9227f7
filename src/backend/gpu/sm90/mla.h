#pragma once

#include "backend/gpu/gpu.h"
#include "ops/mla.h"

namespace moat::gpu::sm90 {

// For a bf16 cache. It uses kBaseScratchBytes.
void mla_attend(const Gpu& gpu, const MlaAttendArgs& args, std::byte* scratch);

void mla_attend_slice(const Gpu& gpu, const MlaAttendSliceArgs& args);

}  // namespace moat::gpu::sm90

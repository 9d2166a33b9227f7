#pragma once

// HIP's headers, with every workaround for old ones. Debian 12 has HIP 5.2, which compiles moat but cannot drive an
// MI355X.
#include <hip/hip_version.h>

#if HIP_VERSION_MAJOR < 6 && defined(__HIP__)
#define __AMDGCN_WAVEFRONT_SIZE 64  // clang no longer defines it
#endif

#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#include <hip/hip_runtime_api.h>
#endif

#if HIP_VERSION_MAJOR < 6
#ifdef __HIP__
// Behind __syncthreads and __threadfence. The device libraries no longer have it.
extern "C" __device__ inline void __atomic_work_item_fence(__cl_mem_fence_flags, __memory_order, __memory_scope scope) {
  if (scope == __memory_scope_work_group) {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  } else {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  }
}
#endif

#define hipDeviceMallocUncached hipDeviceMallocFinegrained
inline hipError_t hipGraphUpload(hipGraphExec_t /*graph*/, hipStream_t /*stream*/) { return hipSuccess; }
#endif

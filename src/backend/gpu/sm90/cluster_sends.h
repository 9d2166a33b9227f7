#pragma once

#include "backend/gpu/sm90/async.h"

// Threads send values straight to the shared memory of other blocks of their cluster, so a block waits only until its
// own have come.
namespace moat::gpu::sm90 {

// Every thread of the cluster makes both calls, between the barriers' init and the first send.
__device__ __forceinline__ void announce_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ __forceinline__ void await_barriers() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ __forceinline__ uint32_t address_in_block(uint32_t own, int block) {
  uint32_t other;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(other) : "r"(own), "r"(block));
  return other;
}

// To the same place in another block, where its bytes count as arriving.
__device__ __forceinline__ void send_to_block(int block, float* place, float value, const Mbarrier& arrived) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                   address_in_block(shared_address(place), block)),
               "f"(value), "r"(address_in_block(arrived.address(), block))
               : "memory");
}
__device__ __forceinline__ void send_to_block(int block, float* place, float4 values, const Mbarrier& arrived) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in_block(shared_address(place), block)),
               "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w),
               "r"(address_in_block(arrived.address(), block))
               : "memory");
}

}  // namespace moat::gpu::sm90

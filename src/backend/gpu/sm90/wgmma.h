#pragma once

#include "backend/gpu/sm90/async.h"

// A warpgroup's asynchronous products, sum[64, n] += a[64, 16] b[16, n]. Warp w has rows 16w to 16w + 15, and holds
// them as mma_bf16 does: sum[i] is columns 8i to 8i + 7, and an `a` in registers is mma_bf16's.
namespace moat::gpu::sm90 {

// Names an operand that lies in panels.
struct Descriptor {
  uint64_t bits;

  // `bytes` further on: 32 for the next 16 columns of a panel, and 128 for each row, in multiples of 8 rows.
  __device__ __forceinline__ Descriptor operator+(int bytes) const {
    return {(bits & 0xffffffff00000000U) | (static_cast<uint32_t>(bits) + (bytes >> 4))};
  }
};

// `next_panel_bytes` matters only for a transposed b that is wider than one panel.
__device__ __forceinline__ Descriptor describe_panel(const void* panel, int next_panel_bytes = 16) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{kPanelAlignment >> 4} << 32;
  return {kSwizzle128 | kEightRowsApart | (next_panel_bytes >> 4 << 16) | (shared_address(panel) & 0x3ffffU) >> 4};
}

// Where a vector lies in a panel. `column` is its first.
__device__ __forceinline__ Bf16* in_panel(Bf16 (*panel)[kPanelColumns], unsigned row, unsigned column) {
  return &panel[row][column ^ row % 8 * kVectorValues];
}

// The bytes to columns 16 * step onwards of a matrix whose panels lie one after another.
template <typename Panel>
__device__ constexpr int step_offset(int step) {
  constexpr int kPanelSteps = kPanelColumns / 16;
  return step / kPanelSteps * sizeof(Panel) + step % kPanelSteps * 16 * sizeof(Bf16);
}

// Goes between other uses of a product's registers and the product.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
// Closes a group of products.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Waits for all groups but the newest kPending.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler takes a product to be over once it is issued. This keeps uses of its registers on their own side of a
// wgmma_fence or wgmma_wait.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {  // a range loop is left rolled beyond 20, which puts the sums in memory
    asm volatile("" : "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])::"memory");
  }
}
template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&operands)[kCount][4]) {
#pragma unroll
  for (auto& a : operands) asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

#define MOAT_SUMS_8(s, i) "+f"(s[i][0]), "+f"(s[i][1]), "+f"(s[i][2]), "+f"(s[i][3])
#define MOAT_SUMS_32(s, i) MOAT_SUMS_8(s, i), MOAT_SUMS_8(s, i + 1), MOAT_SUMS_8(s, i + 2), MOAT_SUMS_8(s, i + 3)
#define MOAT_SUMS_128(s) MOAT_SUMS_32(s, 0), MOAT_SUMS_32(s, 4), MOAT_SUMS_32(s, 8), MOAT_SUMS_32(s, 12)
#define MOAT_WGMMA_128                                                                                              \
  "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "                                                          \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, "  \
  "%46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "

// A row of b's panel is one column of b, or if kTransposed one row. Unless `accumulate`, the old sum is ignored.
template <bool kTransposed = false>
__device__ __forceinline__ void wgmma(float (&sum)[16][4], Descriptor a, Descriptor b, bool accumulate = true) {
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %66, 0;\n" MOAT_WGMMA_128 "%64, %65, add, 1, 1, 0, %67;\n}"
               : MOAT_SUMS_128(sum)
               : "l"(a.bits), "l"(b.bits), "r"(int{accumulate}), "n"(int{kTransposed}));
}
template <bool kTransposed = false>
__device__ __forceinline__ void wgmma(float (&sum)[16][4], const uint32_t (&a)[4], Descriptor b,
                                      bool accumulate = true) {
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %69, 0;\n" MOAT_WGMMA_128
               "{%64, %65, %66, %67}, %68, add, 1, 1, %70;\n}"
               : MOAT_SUMS_128(sum)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "r"(int{accumulate}), "n"(int{kTransposed}));
}

__device__ __forceinline__ void wgmma_32(float (&sum)[4][4], const uint32_t (&a)[4], Descriptor b, bool accumulate) {
  asm volatile(
      "{\n.reg .pred add;\nsetp.ne.b32 add, %21, 0;\nwgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
      "{%16, %17, %18, %19}, %20, add, 1, 1, 0;\n}"
      : MOAT_SUMS_32(sum, 0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits), "r"(int{accumulate}));
}

__device__ __forceinline__ void wgmma_32(float (&sum)[4][4], Descriptor a, Descriptor b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;"
      : MOAT_SUMS_32(sum, 0)
      : "l"(a.bits), "l"(b.bits));
}

}  // namespace moat::gpu::sm90

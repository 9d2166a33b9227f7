#pragma once

#include "backend/gpu/sm90/wgmma.h"

// wgmma_add(sum, a, b), for each multiple of 16 columns up to 160, and for a few other widths.
namespace moat::gpu::sm90 {

inline constexpr int kMaxWgmmaColumns = 160;

#define MOAT_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MOAT_NAMES_32 MOAT_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MOAT_NAMES_48 MOAT_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define MOAT_NAMES_64 MOAT_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MOAT_NAMES_80 MOAT_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define MOAT_NAMES_96 MOAT_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MOAT_NAMES_112 MOAT_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define MOAT_NAMES_128 MOAT_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MOAT_NAMES_144 MOAT_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define MOAT_NAMES_160 MOAT_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define MOAT_NAMES_176 MOAT_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define MOAT_NAMES_192 MOAT_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define MOAT_NAMES_208 MOAT_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define MOAT_NAMES_224 MOAT_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define MOAT_NAMES_240 MOAT_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define MOAT_NAMES_256 MOAT_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define MOAT_FIRST_16 MOAT_SUMS_8(sum, 0), MOAT_SUMS_8(sum, 1)
#define MOAT_FIRST_32 MOAT_FIRST_16, MOAT_SUMS_8(sum, 2), MOAT_SUMS_8(sum, 3)
#define MOAT_FIRST_48 MOAT_FIRST_32, MOAT_SUMS_8(sum, 4), MOAT_SUMS_8(sum, 5)
#define MOAT_FIRST_64 MOAT_FIRST_48, MOAT_SUMS_8(sum, 6), MOAT_SUMS_8(sum, 7)
#define MOAT_FIRST_80 MOAT_FIRST_64, MOAT_SUMS_8(sum, 8), MOAT_SUMS_8(sum, 9)
#define MOAT_FIRST_96 MOAT_FIRST_80, MOAT_SUMS_8(sum, 10), MOAT_SUMS_8(sum, 11)
#define MOAT_FIRST_112 MOAT_FIRST_96, MOAT_SUMS_8(sum, 12), MOAT_SUMS_8(sum, 13)
#define MOAT_FIRST_128 MOAT_FIRST_112, MOAT_SUMS_8(sum, 14), MOAT_SUMS_8(sum, 15)
#define MOAT_FIRST_144 MOAT_FIRST_128, MOAT_SUMS_8(sum, 16), MOAT_SUMS_8(sum, 17)
#define MOAT_FIRST_160 MOAT_FIRST_144, MOAT_SUMS_8(sum, 18), MOAT_SUMS_8(sum, 19)
#define MOAT_FIRST_176 MOAT_FIRST_160, MOAT_SUMS_8(sum, 20), MOAT_SUMS_8(sum, 21)
#define MOAT_FIRST_192 MOAT_FIRST_176, MOAT_SUMS_8(sum, 22), MOAT_SUMS_8(sum, 23)
#define MOAT_FIRST_208 MOAT_FIRST_192, MOAT_SUMS_8(sum, 24), MOAT_SUMS_8(sum, 25)
#define MOAT_FIRST_224 MOAT_FIRST_208, MOAT_SUMS_8(sum, 26), MOAT_SUMS_8(sum, 27)
#define MOAT_FIRST_240 MOAT_FIRST_224, MOAT_SUMS_8(sum, 28), MOAT_SUMS_8(sum, 29)
#define MOAT_FIRST_256 MOAT_FIRST_240, MOAT_SUMS_8(sum, 30), MOAT_SUMS_8(sum, 31)

#define MOAT_NAMES_8 "%0, %1, %2, %3"
#define MOAT_NAMES_24 MOAT_NAMES_16 ", %8, %9, %10, %11"
#define MOAT_NAMES_40 MOAT_NAMES_32 ", %16, %17, %18, %19"
#define MOAT_NAMES_56 MOAT_NAMES_48 ", %24, %25, %26, %27"
#define MOAT_FIRST_8 MOAT_SUMS_8(sum, 0)
#define MOAT_FIRST_24 MOAT_FIRST_16, MOAT_SUMS_8(sum, 2)
#define MOAT_FIRST_40 MOAT_FIRST_32, MOAT_SUMS_8(sum, 4)
#define MOAT_FIRST_56 MOAT_FIRST_48, MOAT_SUMS_8(sum, 6)

#define MOAT_WGMMA_ADD(n, a_and_b) \
  "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" MOAT_NAMES_##n "}, " a_and_b ", 1, 1, 1, 0"

// The arguments after `n` name the five operands that follow the sums.
#define MOAT_DEFINE_WGMMA_ADD(n, v, w, x, y, z)                                                               \
  __device__ __forceinline__ void wgmma_add(float (&sum)[(n) / 8][4], const uint32_t (&a)[4], Descriptor b) { \
    asm volatile(MOAT_WGMMA_ADD(n, "{" v ", " w ", " x ", " y "}, " z) ";"                                    \
                 : MOAT_FIRST_##n                                                                             \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits));                                  \
  }                                                                                                           \
  __device__ __forceinline__ void wgmma_add(float (&sum)[(n) / 8][4], Descriptor a, Descriptor b) {           \
    asm volatile(MOAT_WGMMA_ADD(n, v ", " w) ", 0;" : MOAT_FIRST_##n : "l"(a.bits), "l"(b.bits));             \
  }

MOAT_DEFINE_WGMMA_ADD(8, "%4", "%5", "%6", "%7", "%8")
MOAT_DEFINE_WGMMA_ADD(24, "%12", "%13", "%14", "%15", "%16")
MOAT_DEFINE_WGMMA_ADD(40, "%20", "%21", "%22", "%23", "%24")
MOAT_DEFINE_WGMMA_ADD(56, "%28", "%29", "%30", "%31", "%32")
MOAT_DEFINE_WGMMA_ADD(16, "%8", "%9", "%10", "%11", "%12")
MOAT_DEFINE_WGMMA_ADD(32, "%16", "%17", "%18", "%19", "%20")
MOAT_DEFINE_WGMMA_ADD(48, "%24", "%25", "%26", "%27", "%28")
MOAT_DEFINE_WGMMA_ADD(64, "%32", "%33", "%34", "%35", "%36")
MOAT_DEFINE_WGMMA_ADD(80, "%40", "%41", "%42", "%43", "%44")
MOAT_DEFINE_WGMMA_ADD(96, "%48", "%49", "%50", "%51", "%52")
MOAT_DEFINE_WGMMA_ADD(112, "%56", "%57", "%58", "%59", "%60")
MOAT_DEFINE_WGMMA_ADD(128, "%64", "%65", "%66", "%67", "%68")
MOAT_DEFINE_WGMMA_ADD(144, "%72", "%73", "%74", "%75", "%76")
MOAT_DEFINE_WGMMA_ADD(160, "%80", "%81", "%82", "%83", "%84")
MOAT_DEFINE_WGMMA_ADD(192, "%96", "%97", "%98", "%99", "%100")
MOAT_DEFINE_WGMMA_ADD(256, "%128", "%129", "%130", "%131", "%132")

}  // namespace moat::gpu::sm90

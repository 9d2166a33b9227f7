#include "backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backend/cpu/amx.h"
#include "base/random.h"

// Highway compiles the rest of this file once for each target, so there are
// few. The last two only stand in for its baseline, and get no kernels.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | (HWY_NEON << 1) | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/simd/vectors-inl.h"

#include "backend/cpu/simd/products-inl.h"
#include "backend/cpu/simd/rows-inl.h"

#include "backend/cpu/simd/attention-inl.h"
#include "backend/cpu/simd/kda-inl.h"
#include "backend/cpu/simd/logits-inl.h"
#include "backend/cpu/simd/mxfp4-inl.h"

namespace moat::cpu::HWY_NAMESPACE {
namespace {

template <typename Dot, typename ByteDot>
Kernels make_kernels(std::string_view name) {
  return {.name = name,
          .product = kBf16Product<Dot>,
          .small_product = kBf16Product<Dot>,
          .streaming_mxfp4_product = kMxfp4Product<ByteDot>,
          .mxfp4_product = kMxfp4Product<ByteDot>,
          .combine = combine,
          .widen = widen,
          .narrow = narrow,
          .decode_e4m3 = decode_e4m3,
          .add_scaled = add_scaled,
          .activate = activate,
          .apply_gate = apply_gate,
          .rms_norm_row = rms_norm_row,
          .residual_row = residual_row,
          .softmax_page = softmax_page,
          .kda_advance = kda_advance<Dot>,
          .max_or_nan = max_or_nan,
          .first_at_least = first_at_least,
          .copy_between = copy_between,
          .weigh = weigh,
          .first_lucky = first_lucky};
}

}  // namespace
}  // namespace moat::cpu::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace moat::cpu {

std::vector<Kernels> supported_kernels() {
  std::vector<Kernels> all;
  [[maybe_unused]] const int64_t targets = hwy::SupportedTargets();
#if HWY_TARGETS & HWY_AVX3
  if ((targets & HWY_AVX3) != 0) {
    using namespace N_AVX3;
    const bool has_vnni = __builtin_cpu_supports("avx512vnni");
    if (has_vnni && __builtin_cpu_supports("avx512bf16")) {
      const Kernels vectors = make_kernels<NativeDot, QuadByteDot>("avx512-bf16");
      if (amx::enable()) {
        Kernels& tiles = all.emplace_back(vectors);
        tiles.name = "amx";
        tiles.product = amx::bf16_product();
        tiles.mxfp4_product = amx::mxfp4_product();
      }
      all.push_back(vectors);
    }
    if (has_vnni) all.push_back(make_kernels<WidenedDot, QuadByteDot>("avx512-vnni"));
    all.push_back(make_kernels<WidenedDot, PairByteDot>("avx512"));
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if ((targets & HWY_AVX2) != 0) all.push_back(N_AVX2::make_kernels<N_AVX2::WidenedDot, N_AVX2::PairByteDot>("avx2"));
#endif
#if HWY_TARGETS & HWY_SSE4
  if ((targets & HWY_SSE4) != 0) all.push_back(N_SSE4::make_kernels<N_SSE4::WidenedDot, N_SSE4::PairByteDot>("sse4"));
#endif
#if HWY_ARCH_ARM_A64
  all.push_back(HWY_NAMESPACE::make_kernels<HWY_NAMESPACE::WidenedDot, HWY_NAMESPACE::PairByteDot>("neon"));
#endif
  return all;
}

}  // namespace moat::cpu
#endif

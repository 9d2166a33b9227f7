#include "ops/ops.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace moat {

void Ops::linears(std::span<const LinearArgs> products) {
  for (const LinearArgs& product : products) linear(product);
}

void Ops::glu_and_norm(const GluArgs& glu_part, const RmsNormArgs& norm_part) {
  glu(glu_part);
  rms_norm(norm_part);
}

void Ops::overlap(const std::function<void()>& collective, const std::function<void()>& work) {
  collective();
  work();
}

std::vector<KernelUse> Ops::take_kernel_uses() { return std::exchange(kernel_uses_, {}); }

std::byte* Ops::scratch(int64_t bytes) const {
  ensure(bytes <= scratch_bytes(), "an op needs {} bytes of scratch memory, but {} are reserved", bytes,
         scratch_bytes());
  return scratch_.data();
}

void Ops::note_kernel(std::string_view op, std::string_view kernel, bool is_fallback) {
  const auto is_same = [&](const KernelUse& use) { return use.kernel == kernel && use.op == op; };
  if (std::ranges::none_of(kernel_uses_, is_same)) kernel_uses_.push_back({op, kernel, is_fallback});
}

}  // namespace moat

#include "backend/cpu/cpu_ops.h"

namespace moat::cpu {

void CpuOps::rms_norm(const RmsNormArgs& args) {
  note("rms_norm");
  pool_.for_each(args.input.rows, {.bytes = 6.0 * args.input.rows * args.input.cols},
                 [&](int32_t row) { kernels_.rms_norm_row(args, row); });
}

void CpuOps::glu(const GluArgs& args) {
  note("glu");
  constexpr int32_t kPart = 512;
  const int32_t parts = ceil_div(args.out.cols, kPart);
  pool_.for_each(args.out.rows * parts, {.flops = 100.0 * args.out.rows * args.out.cols}, [&](int32_t task) {
    const int32_t row = task / parts;
    const int32_t first = task % parts * kPart;
    const int32_t count = std::min(kPart, args.out.cols - first);
    alignas(64) float gates[kPart];
    alignas(64) float ups[kPart];
    kernels_.widen(&args.gate.at(row, first), count, gates);
    kernels_.widen(&args.up.at(row, first), count, ups);
    kernels_.activate(args.activation, gates, ups, count);
    kernels_.narrow(gates, count, &args.out.at(row, first));
  });
}

void CpuOps::residual(const ResidualArgs& args) {
  note("residual");
  pool_.for_each(args.sum.rows, {.bytes = 6.0 * args.sum.rows * args.sum.cols * (args.blocks + 2)},
                 [&](int32_t row) { kernels_.residual_row(args, row); });
}

void CpuOps::mix_rows(const MixRowsArgs& args) {
  note("mix_rows");
  constexpr int32_t kPart = 1024;
  const int32_t parts = ceil_div(args.out.cols, kPart);
  const Work work{.bytes = 2.0 * args.out.rows * args.ids.cols * args.out.cols};
  pool_.for_each(args.out.rows * parts, work, [&](int32_t task) {
    const int32_t row = task / parts;
    const int32_t first = task % parts * kPart;
    const int32_t count = std::min(kPart, args.out.cols - first);
    alignas(64) float sums[kPart];
    std::fill_n(sums, count, 0.0F);
    for (int32_t i = 0; i < args.ids.cols; ++i) {
      const int32_t id = args.ids.at(row, i);
      if (id != kNone) kernels_.add_scaled(args.weights.at(row, i), &args.table.at(id, first), count, sums);
    }
    kernels_.narrow(sums, count, &args.out.at(row, first));
  });
}

void CpuOps::fill_random(const FillRandomArgs& args) {
  constexpr int64_t kPart = 1 << 16;
  pool_.for_each(static_cast<int32_t>(ceil_div(args.count, kPart)), {.flops = 200.0 * static_cast<double>(args.count)},
                 [&](int32_t part) {
                   reference::fill_random_between(args, part * kPart, std::min(args.count, (part + 1) * kPart));
                 });
}

}  // namespace moat::cpu

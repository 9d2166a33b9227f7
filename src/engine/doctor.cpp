#include "engine/doctor.h"

#include <fmt/ranges.h>

#include <ostream>

#include "base/error.h"
#include "base/units.h"
#include "engine/memory_plan.h"
#include "engine/model_cases.h"
#include "ops/probe/timing.h"
#include "ops/probe/verdict.h"
#include "ops/reference/backend.h"
#include "ops/twinned_ops.h"

namespace moat {
namespace {

constexpr int32_t kK3Ranks = 8;

// The dimensions in the config.json of moonshotai/Kimi-K3, with one layer of each kind.
Deployment k3_rank_shapes() {
  return {.model = KimiConfig{.hidden = 7168,
                              .vocab_size = 163840,
                              .layers = {AttentionKind::kKda, AttentionKind::kMla},
                              .layers_per_block = 1,
                              .gate_cap = 4,
                              .up_cap = 25,
                              .kda = {.heads = 96, .decay_bound = -5, .has_full_rank_gate = true},
                              .mla = {.heads = 96, .query_rank = 1536, .has_gate = true},
                              .moe = {.experts = 896,
                                      .chosen = 16,
                                      .inner = 3072,
                                      .shared_inner = 6144,
                                      .latent = 3584,
                                      .renormalizes = true,
                                      .is_mxfp4 = true}},
          .placement = {.shard = {0, kK3Ranks}}};
}

std::string describe_fit(const Deployment& deployment, const EngineOptions& options, const DeviceInfo& device) {
  try {
    const Capacity capacity = fit_capacity(deployment, options, device);
    return fmt::format("it fits, with {} requests at once and a context of {}: {}", capacity.slots,
                       capacity.max_context, measure_memory(deployment, capacity).describe());
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string describe_kernels(const std::vector<KernelUse>& uses) {
  std::vector<std::string> names;
  names.reserve(uses.size());
  for (const KernelUse& use : uses)
    names.push_back(fmt::format("{}{}", use.kernel, use.is_fallback ? " (FALLBACK)" : ""));
  return fmt::format("{}", fmt::join(names, ", "));
}

// Prints a row for each case, as soon as it is known.
class Table {
 public:
  Table(Backend& backend, std::ostream& out) : backend_(backend), device_(backend.device->info()), out_(out) {}

  void start(std::string_view title) {
    out_ << '\n' << title << '\n';
    print("", "op/shape", "error", "time", "ceiling", "kernel");
  }

  void add(const probe::Case& subject, const probe::Verdict& verdict) {
    const std::string error = verdict.worst_error ? fmt::format("{:.2f}", *verdict.worst_error) : "-";
    ++rows_;
    if (verdict.fault) {
      ++faults_;
      print("WRONG", subject.name, error, "-", "-", describe_kernels(verdict.kernels));
      out_ << "      " << *verdict.fault << '\n';
      return;
    }
    const double seconds = probe::seconds_per_run(subject, backend_);
    const double least = std::max(subject.bytes / device_.bytes_per_second, subject.flops / device_.flops_per_second);
    print(verdict.worst_error ? "ok" : "", subject.name, error, fmt::format("{:.1f} us", 1e6 * seconds),
          fmt::format("{:.0f}%", 100 * least / seconds), describe_kernels(verdict.kernels));
  }

  bool finish() {
    out_ << (faults_ == 0 ? fmt::format("\nNone of the {} rows is wrong.\n", rows_)
                          : fmt::format("\n{} of {} rows are wrong. Please report this, and do not serve with these "
                                        "kernels; on a GPU, try --kernels portable.\n",
                                        faults_, rows_));
    return faults_ == 0;
  }

 private:
  template <typename... Cells>
  void print(const Cells&... cells) {
    out_ << fmt::format("{:<6}{:<58} {:>6} {:>11} {:>7}  {}\n", cells...) << std::flush;
  }

  Backend& backend_;
  DeviceInfo device_;
  std::ostream& out_;
  int32_t rows_ = 0;
  int32_t faults_ = 0;
};

}  // namespace

bool run_doctor(const EngineOptions& options, Backend backend, std::ostream& out) {
  const DeviceInfo device = backend.device->info();
  const bool has_model = !options.model_path.empty();
  const Deployment deployment = has_model ? read_deployment(options) : k3_rank_shapes();
  out << fmt::format("Device: {} ({}), {} free of {}\n", device.name, device.backend, format_bytes(device.free_bytes),
                     format_bytes(device.total_bytes));
  out << (has_model
              ? fmt::format("Model: {}; {}\n", options.model_path.string(), describe_fit(deployment, options, device))
              : fmt::format("Model: none given, so the shapes are those of one rank of K3 among {}\n", kK3Ranks));

  out << fmt::format("Ceiling: an estimated {:.0f} GB/s and {:.1f} TFLOP/s; small shapes cannot come near it\n",
                     device.bytes_per_second / 1e9, device.flops_per_second / 1e12);
  out << "Error: the largest, as a share of what rounding may cause\n";

  Table table(backend, out);
  Backend reference = make_reference_backend();
  table.start("Against the scalar reference");
  for (const probe::Case& subject : model_cases(deployment, options.cache_type)) {
    table.add(subject, probe::judge(subject, backend, reference));
  }
  if (device.is_gpu && dynamic_cast<TwinnedOps*>(backend.ops.get()) != nullptr) {
    table.start("Under load, against the portable kernels (both round, so errors up to 4 pass)");
    for (const probe::Case& subject : load_cases(deployment, options.cache_type)) {
      table.add(subject, probe::judge_against_twin(subject, backend));
    }
  }
  return table.finish();
}

}  // namespace moat

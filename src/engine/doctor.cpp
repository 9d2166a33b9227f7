#include "engine/doctor.h"

#include <fmt/ranges.h>

#include <ostream>

#include "base/error.h"
#include "base/units.h"
#include "engine/memory_plan.h"
#include "engine/model_cases.h"
#include "ops/probe/trial.h"
#include "ops/reference/backend.h"

namespace moat {
namespace {

constexpr int32_t kK3Ranks = 8;

// The dimensions in the config.json of moonshotai/Kimi-K3, with one layer of each kind.
Deployment k3_rank_shapes() {
  return {.model = {.hidden = 7168,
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

  Backend reference = make_reference_backend();
  const std::vector<probe::Case> cases = model_cases(deployment, options.cache_type);
  int32_t faults = 0;
  out << fmt::format("\n{:<6}{:<58} {}\n", "", "op/shape", "kernel");
  for (const probe::Case& subject : cases) {
    const probe::Fault fault = probe::check(subject, backend, reference);
    out << fmt::format("{:<6}{:<58} {}\n", fault ? "WRONG" : "ok", subject.name,
                       describe_kernels(backend.ops->take_kernel_uses()));
    if (fault) out << fmt::format("      {}\n", *fault);
    out.flush();
    faults += fault ? 1 : 0;
  }
  out << (faults == 0 ? fmt::format("\nAll {} checks agree with the scalar reference.\n", cases.size())
                      : fmt::format("\n{} of {} checks disagree with the scalar reference. Do not serve with these "
                                    "kernels; on a GPU, try --kernels portable.\n",
                                    faults, cases.size()));
  return faults == 0;
}

}  // namespace moat

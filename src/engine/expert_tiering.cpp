#include "engine/expert_tiering.h"

#include <cmath>

#include "base/log.h"
#include "base/units.h"
#include "engine/memory_plan.h"
#include "engine/prefix_setup.h"
#include "ops/reference/host_limits.h"
#include "store/expert_tiers.h"

namespace moat {
namespace {

// What a rehearsal's experts share in RAM: over ten times the largest of a CPU's caches.
constexpr int64_t kRehearsedRamBytes = 4 * kGiB;

void log_tiers(const ExpertTiers& tiers) {
  const ExpertSet& set = tiers.set();
  const ExpertSlots slots = tiers.slots();
  const ExpertCosts& costs = tiers.costs();
  const auto amount = [&](int32_t count) {
    return fmt::format("{} ({})", count, format_bytes(count * set.shape.bytes()));
  };
  const auto rate = [&](double seconds) { return static_cast<double>(set.shape.bytes()) / seconds / 1e9; };
  std::string rates = fmt::format("the CPU computes them at {:.1f} GB/s", rate(costs.cpu / costs.nodes));
  if (costs.nodes > 1) rates += fmt::format(" on {} NUMA nodes", costs.nodes);
  if (slots.has_gpu) rates += fmt::format(", the link copies {:.1f} GB/s", rate(costs.copy));
  if (costs.disk > 0) rates += fmt::format(", the disk reads {:.1f} GB/s", rate(costs.disk));
  log::info("of {} experts, {}{} are in RAM and {} only on disk; {}", set.total(),
            slots.has_gpu ? amount(slots.gpu) + " are on the GPU, " : "", amount(slots.ram),
            amount(slots.only_on_disk(set)), rates);
}

}  // namespace

int64_t ram_for_experts(const EngineOptions& options, const Cluster* cluster) {
  const HostMemory host = host_memory();
  const int64_t spare_bytes =
      spare_host_bytes(host.total_bytes, host.free_bytes) / (cluster != nullptr ? cluster->ranks_on_host() : 1);
  return std::max<int64_t>(spare_bytes - asked_prefix_ram_bytes(options).value_or(0), 0);
}

std::unique_ptr<ExpertTiers> make_expert_tiers(const Deployment& deployment, const Capacity& capacity,
                                               std::unique_ptr<const ExpertSource> source, Backend& backend) {
  ExpertTiers::Spec spec{expert_set(deployment), capacity.expert_slots.value(), capacity.max_rows()};
  if (backend.make_host) spec.nodes = numa_nodes(allowed_processors());
  if (deployment.placement.is_rehearsal && spec.slots.has_gpu) {
    spec.shared_ram_slots = static_cast<int32_t>(ceil_div(kRehearsedRamBytes, spec.set.slot_bytes()));
  }
  return std::make_unique<ExpertTiers>(spec, std::move(source), backend);
}

void account_for_tiers(const ExpertTiers& tiers, Engine::Parts& parts) {
  const ExpertSet& set = tiers.set();
  const auto cold = [&](int32_t rows) { return cold_seconds(set, tiers.slots(), tiers.costs(), rows); };
  SchedulerConfig& config = parts.scheduler;
  StepCost& cost = config.cost;
  cost.all_experts_seconds =
      cost.all_experts_seconds * tiers.slots().gpu / set.total() + cold(1) / cost.chosen_expert_share;
  // Any chunk but a tiny one fetches nearly every expert, so a shorter one would hold decoding up just as long.
  const int32_t chunk = config.max_prefill_rows;
  config.max_stall_seconds = std::max(config.max_stall_seconds, 2 * cold(chunk));
  // From a disk, such a chunk can take minutes.
  const double patience_seconds = 3 * cold(chunk);
  if (patience_seconds > parts.stall_seconds) {
    log::warning("a long prompt's step may take {:.0f} s; with several ranks, give --stall-timeout {:.0f} or more",
                 cold(chunk), std::ceil(patience_seconds / kCpuStepAllowance));
    parts.stall_seconds = patience_seconds;
  }

  log_tiers(tiers);
  const double token_seconds =
      cost.fixed_seconds + cost.row_seconds + cost.all_experts_seconds * cost.chosen_expert_share;
  const double chunk_seconds = cost.fixed_seconds + chunk * cost.row_seconds + cold(chunk);
  log::warning(
      "not all experts fit, so expect about {:.1f} tokens/s for one user and {:.0f} for a long prompt, or "
      "more if some experts are favoured",
      1 / (token_seconds * config.pipeline_stages), chunk / chunk_seconds);

  parts.add_stats = [&tiers, others = std::move(parts.add_stats)](EngineStats& stats) {
    if (others) others(stats);
    stats.experts = tiers.stats();
  };
}

}  // namespace moat

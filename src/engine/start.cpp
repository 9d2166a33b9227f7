#include "engine/start.h"

#include <chrono>

#include "base/log.h"
#include "engine/cluster_executor.h"
#include "engine/cost_estimate.h"
#include "engine/device_executor.h"
#include "engine/engine.h"
#include "engine/expert_tiering.h"
#include "engine/kernel_check.h"
#include "engine/memory_plan.h"
#include "engine/pipeline_executor.h"
#include "engine/prefix_setup.h"
#include "engine/warm_up.h"

namespace moat {
namespace {

SchedulerConfig scheduler_config(const Deployment& deployment, const EngineOptions& options, const Capacity& capacity,
                                 const DeviceInfo& device) {
  SchedulerConfig config{.pages = capacity.pages,
                         .states = capacity.states,
                         .slots = capacity.slots,
                         .max_context = capacity.max_context,
                         .max_prefill_rows = capacity.max_prefill_rows,
                         .prefix_cache = options.prefix_cache,
                         .cost = estimate_step_cost(deployment, capacity, device),
                         .pipeline_stages = deployment.placement.is_pipelined() ? options.pp_size : 1};
  if (deployment.max_proposals > 0) {
    config.speculation = {.source = deployment.draft ? ProposalSource::kDraftModel : ProposalSource::kPromptLookup,
                          .block = deployment.draft ? deployment.draft->block : 0,
                          .max_proposals = deployment.max_proposals,
                          .trims = options.speculation.trims,
                          .max_stepping_rows = capacity.max_stepping_rows()};
    if (options.graphs && device.is_gpu) config.speculation.graph_rows = graph_row_counts(capacity);
  }
  return config;
}

void log_plan(const Deployment& deployment, const EngineOptions& options, const Capacity& capacity,
              const DeviceInfo& device) {
  if (deployment.placement.is_rehearsal) {
    log::warning("this is a rehearsal of one rank of {}: the weights are random, and the text is meaningless",
                 options.tp_size * options.pp_size);
  } else if (options.dummy_weights) {
    log::warning("the weights are random, and the text is meaningless");
  }
  log::info("memory on {}: {}", device.name, measure_memory(deployment, capacity).describe());
  const std::string snapshots =
      capacity.states > 0 ? fmt::format(" and {} state snapshots", capacity.states - capacity.slots) : "";
  log::info("room for {} running requests, {} cached tokens{}; prefill chunks of {}", capacity.slots,
            int64_t{capacity.pages} * kPageTokens, snapshots, capacity.max_prefill_rows);
  if (const int32_t wanted = options.max_context.value_or(deployment.model.max_context());
      capacity.max_context < wanted) {
    log::warning("the context is limited to {} tokens instead of {}, because the cache holds no more",
                 capacity.max_context, wanted);
  }
}

void log_fallbacks(Ops& ops) {
  for (const KernelUse& use : ops.take_kernel_uses()) {
    if (use.is_fallback) log::warning("{} runs on the slower kernel {}; `moat doctor` has details", use.op, use.kernel);
  }
}

// The least over the ranks, if there are several.
Capacity choose_capacity(const Deployment& deployment, const EngineOptions& options, DeviceInfo device,
                         Cluster* cluster) {
  const int64_t ram_bytes = ram_for_experts(options, cluster);
  if (cluster == nullptr) return fit_capacity(deployment, options, device, ram_bytes);
  device.total_bytes /= cluster->ranks_on_device();
  device.free_bytes /= cluster->ranks_on_device();
  const Capacity own = fit_capacity(deployment, options, device, ram_bytes);
  Capacity agreed = agree_on_capacity(*cluster, own);
  agreed.expert_slots = own.expert_slots;
  if (agreed.any_rank_tiers_experts) cluster->allow_slow_steps();
  return agreed;
}

// Otherwise the host takes part in each step, which has nearly ended by the time that it is submitted.
bool runs_ahead(const Capacity& capacity, const DeviceInfo& device) {
  return device.is_gpu && !capacity.any_rank_tiers_experts;
}

// A GPU runs one step while the host plans the next. A busy host would only learn of stops later.
int32_t most_in_flight(const Placement& placement, bool runs_ahead) {
  return (placement.is_pipelined() ? placement.stage.count : 1) + (runs_ahead ? 1 : 0);
}

}  // namespace

std::unique_ptr<Generator> start_engine(const EngineOptions& options, Backend backend, Cluster* cluster) {
  const auto start = std::chrono::steady_clock::now();
  const Deployment deployment = read_deployment(options);
  const Placement& placement = deployment.placement;
  const int32_t replaced_kernels = settle_kernels(deployment, options, backend, cluster);
  const DeviceInfo device = backend.device->info();
  const Capacity capacity = choose_capacity(deployment, options, device, cluster);
  log_plan(deployment, options, capacity, device);

  Engine::Parts parts{.model = {.vocab_size = deployment.model.vocab_size(),
                                .max_context = capacity.max_context,
                                .eos_tokens = deployment.model.eos_tokens(),
                                .max_proposals = deployment.max_proposals,
                                .is_rehearsal = placement.is_rehearsal,
                                .device_name = device.name,
                                .replaced_kernels = replaced_kernels},
                      .scheduler = scheduler_config(deployment, options, capacity, device),
                      .most_in_flight = most_in_flight(placement, runs_ahead(capacity, device)),
                      .stall_seconds = options.stall_seconds * (runs_ahead(capacity, device) ? 1 : kCpuStepAllowance)};
  Ops& ops = *backend.ops;
  const PrefixSetup prefix_setup(options, deployment);
  auto executor = std::make_unique<DeviceExecutor>(
      std::make_unique<Rank>(deployment, capacity, options, std::move(backend), cluster), parts.most_in_flight,
      options.graphs && device.is_gpu);
  PrefixSetup::Tiers tiers = prefix_setup.finish(executor->rank(), cluster);
  executor->attach(std::move(tiers.store));
  parts.scheduler.tiers = tiers.config;
  parts.on_disk = std::move(tiers.stored);
  if (placement.is_rehearsal && deployment.model.kimi() != nullptr) {
    parts.add_stats = [&census = executor->start_routing_census(*deployment.model.kimi())](EngineStats& stats) {
      stats.distinct_experts = census.distinct_experts();
      stats.even_distinct_experts = census.even_distinct_experts();
    };
  }
  if (const ExpertTiers* experts = executor->rank().expert_tiers()) account_for_tiers(*experts, parts);
  parts.executor = std::move(executor);
  if (cluster != nullptr) {
    parts.executor = lead_cluster(*cluster, placement, std::move(parts.executor), parts.most_in_flight);
  }
  if (placement.is_pipelined()) {
    parts.executor = std::make_unique<PipelineExecutor>(std::move(parts.executor), capacity.slots,
                                                        parts.scheduler.speculation.block);
  }
  // With tiers, each of its steps would fetch every expert, to spare the first request a far shorter wait.
  if (runs_ahead(capacity, device)) warm_up(*parts.executor, capacity);
  log_fallbacks(ops);
  log::info("the model is ready after {:.1f} s",
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  return std::make_unique<Engine>(std::move(parts));
}

void follow_engine(const EngineOptions& options, Backend backend, Cluster& cluster) {
  const Deployment deployment = read_deployment(options, cluster.rank());
  settle_kernels(deployment, options, backend, &cluster);
  const DeviceInfo device = backend.device->info();
  const Capacity capacity = choose_capacity(deployment, options, device, &cluster);
  const int32_t in_flight = most_in_flight(deployment.placement, runs_ahead(capacity, device));
  const PrefixSetup prefix_setup(options, deployment);
  DeviceExecutor executor(std::make_unique<Rank>(deployment, capacity, options, std::move(backend), &cluster),
                          in_flight, options.graphs && device.is_gpu);
  executor.attach(prefix_setup.finish(executor.rank(), &cluster).store);
  follow_cluster(cluster, deployment.placement, executor, in_flight);
}

}  // namespace moat

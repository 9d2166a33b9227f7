#include "plan/memory.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "plan/weights.h"

namespace moat::plan {
namespace {

constexpr int64_t kDriverBytes = 600 * kMiB;
constexpr int32_t kUsualPrefillRows = 8192;
constexpr double kMaxCacheTokens = 1e9;

// What SGLang and vLLM do unless told otherwise.
struct Habits {
  double memory_fraction;
  double workspace_bytes;  // the least that leaves room for a long prefill
  int32_t max_running;
};
constexpr Habits kSglang{0.85, 10.0 * kGiB, 4096};
constexpr Habits kVllm{0.90, 7.0 * kGiB, 1024};
constexpr double kSglangStateShare = 0.45;
constexpr int32_t kSglangStatesWithPrefixCache = 5;
// With less than this for the cache, an operator raises the memory fraction.
constexpr double kLeastUsefulPoolBytes = 12.0 * kGiB;
// From this size SGLang doubles its prefill chunks.
constexpr double kLargeGpuBytes = 160.0 * kGiB;

double state_bytes(const Setup& setup) { return setup.model.state_bytes / setup.attention_tp() / setup.pp(); }

double token_bytes(const Setup& setup) {
  return cache_bytes_per_token(setup) / setup.pp() + draft_of(setup).cache_bytes_per_token;
}

Deployment stage_deployment(const Setup& setup, int32_t stage) {
  return {.model = setup.model.kimi.value(),
          .draft = setup.proposals > 0 ? setup.model.draft : std::nullopt,
          .max_proposals = setup.proposals,
          .placement = {.shard = {0, setup.tp()}, .stage = {stage, setup.pp()}, .stripe = {0, setup.options.dcp_size}}};
}

MemoryPlan plan_for_moat(const Setup& setup) {
  const auto bytes = static_cast<int64_t>(setup.gpu.memory_bytes);
  const DeviceInfo device{
      .name = setup.gpu.name, .is_gpu = true, .total_bytes = bytes, .free_bytes = bytes - kDriverBytes};
  std::optional<int64_t> ram_bytes = setup.host.memory_bytes;
  if (ram_bytes) ram_bytes = spare_host_bytes(*ram_bytes, *ram_bytes) / setup.gpus_on_host();
  std::optional<Capacity> agreed;
  std::vector<std::optional<ExpertSlots>> expert_slots;
  for (int32_t stage = 0; stage < setup.pp(); ++stage) {
    const Deployment deployment = stage_deployment(setup, stage);
    try {
      const Capacity own = fit_capacity(deployment, setup.options, device, ram_bytes);
      expert_slots.push_back(own.expert_slots);
      agreed = least_of(agreed.value_or(own), own);
    } catch (const InputError& error) {
      const Capacity least{
          .max_context = kPageTokens, .slots = 1, .max_prefill_rows = 1, .max_proposals = setup.proposals};
      const MemoryUse use = measure_memory(deployment, least);
      return {.use = {use.weights, use.draft_weights}, .prefill_rows = kUsualPrefillRows, .why_not = error.what()};
    }
  }
  Capacity& capacity = agreed.value();
  MemoryPlan plan{.cache_tokens = int64_t{capacity.pages} * kPageTokens,
                  .max_running = capacity.slots,
                  .max_context = capacity.max_context,
                  .prefill_rows = capacity.max_prefill_rows,
                  .states = capacity.states};
  for (int32_t stage = 0; stage < setup.pp(); ++stage) {
    const Deployment deployment = stage_deployment(setup, stage);
    capacity.expert_slots = expert_slots[stage];
    const MemoryUse use = measure_memory(deployment, capacity);
    if (use.total() > plan.use.total()) plan.use = use;
    if (!capacity.expert_slots) continue;
    const Setup::Tiers own{expert_set(deployment), *capacity.expert_slots};
    if (!plan.tiers || own.gpu_share() < plan.tiers->gpu_share()) plan.tiers = own;
  }
  return plan;
}

MemoryUse fixed_use(const Setup& setup, const Habits& habits) {
  const DenseValues dense = dense_values(setup);
  const double layer_bytes =
      (dense.attention + dense.others) * bytes_per_value(setup.model.precision) + expert_bytes(setup);
  const double share = 1.0 * ceil_div(setup.model.layers, setup.pp()) / setup.model.layers;
  return {.weights = static_cast<int64_t>(layer_bytes * share + (setup.pp() == 1 ? 2 : 1) * head_bytes(setup)),
          .draft_weights = static_cast<int64_t>(draft_of(setup).bytes),
          .workspace = static_cast<int64_t>(std::min(habits.workspace_bytes, setup.gpu.memory_bytes / 8))};
}

MemoryPlan plan_for_other_engine(const Setup& setup, const Load& load) {
  const bool is_sglang = setup.engine == EngineKind::kSglang;
  const Habits& habits = is_sglang ? kSglang : kVllm;
  const EngineOptions& options = setup.options;
  const double total = setup.gpu.memory_bytes;
  MemoryPlan plan{.use = fixed_use(setup, habits),
                  .prefill_rows = options.max_prefill_rows.value_or(kUsualPrefillRows *
                                                                    (is_sglang && total > kLargeGpuBytes ? 2 : 1))};
  const auto held = static_cast<double>(plan.use.weights + plan.use.draft_weights);
  const double usual_pool = options.memory_fraction.value_or(habits.memory_fraction) * total - held;
  const double pool = std::min(options.memory_fraction ? usual_pool : std::max(usual_pool, kLeastUsefulPoolBytes),
                               total - static_cast<double>(plan.use.total()));

  const int32_t most_running = options.max_running.value_or(habits.max_running);
  const double request_state =
      state_bytes(setup) * (is_sglang && options.prefix_cache ? kSglangStatesWithPrefixCache : 1);
  const double request_bytes = request_state + load.tokens() * token_bytes(setup);
  const bool splits_early = is_sglang && setup.model.architecture == "kimi" && request_state > 0;
  const double group_running = std::min<double>(
      ceil_div(most_running, setup.dp), splits_early ? kSglangStateShare * pool / request_state : pool / request_bytes);
  const double running = std::max(std::floor(group_running), 1.0);
  const double group_tokens =
      std::min((pool - running * request_state) / std::max(token_bytes(setup), 1.0), kMaxCacheTokens);
  if (group_tokens < kPageTokens) {
    plan.why_not = fmt::format(
        "the weights take {} and working memory {} of the {} on each {}, which leaves no cache "
        "within the memory fraction; use more GPUs",
        format_bytes(static_cast<int64_t>(held)), format_bytes(plan.use.workspace),
        format_bytes(static_cast<int64_t>(total)), setup.gpu.name);
    return plan;
  }
  const int64_t tokens = std::min(static_cast<int64_t>(group_tokens), options.max_cache_tokens.value_or(INT64_MAX));
  plan.use.states = static_cast<int64_t>(running * request_state);
  plan.use.pages = static_cast<int64_t>(static_cast<double>(tokens) * token_bytes(setup));
  plan.cache_tokens = tokens * setup.dp;
  plan.max_running = static_cast<int32_t>(running) * setup.dp;
  plan.max_context = static_cast<int32_t>(
      std::min<int64_t>({tokens, setup.model.max_context, options.max_context.value_or(setup.model.max_context)}));
  return plan;
}

}  // namespace

int32_t MemoryPlan::requests(const Load& load) const {
  if (load.tokens() > max_context) return 0;
  return static_cast<int32_t>(std::clamp<int64_t>(cache_tokens / load.tokens(), 1, max_running));
}

MemoryPlan plan_memory(const Setup& setup, const Load& load) {
  return setup.engine == EngineKind::kMoat ? plan_for_moat(setup) : plan_for_other_engine(setup, load);
}

int64_t full_context_bytes(const Setup& setup) {
  const ModelShape& model = setup.model;
  const double residual_bytes = 1.0 * sizeof(Bf16) * model.residual_blocks * model.hidden *
                                setup.options.max_prefill_rows.value_or(kUsualPrefillRows);
  return static_cast<int64_t>(model.max_context * token_bytes(setup) + state_bytes(setup) + residual_bytes);
}

}  // namespace moat::plan

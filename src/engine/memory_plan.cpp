#include "engine/memory_plan.h"

#include <limits>

#include "base/error.h"
#include "base/units.h"
#include "engine/rank_layout.h"
#include "model/moe.h"
#include "sched/config.h"
#include "store/expert_tiers.h"

namespace moat {
namespace {

struct Defaults {
  int32_t slots;
  int32_t prefill_rows;
  double memory_fraction;
  int64_t headroom_bytes;  // for graphs, libraries and the loader's staging
  int64_t cache_tokens;    // these two give way if one context needs more
  int64_t cache_bytes;
};
constexpr Defaults kGpuDefaults{
    256, 8192, 0.94, 2 * kGiB, std::numeric_limits<int32_t>::max(), std::numeric_limits<int64_t>::max()};
// Other programs share the host's memory.
constexpr Defaults kCpuDefaults{32, 512, 0.8, 256 * kMiB, 256 * 1024, 2 * kGiB};
// Memory that holds no cache holds experts, so with tiers the defaults are smaller, and leave them a share of it.
constexpr int32_t kTieredSlots = 32;
constexpr int32_t kTieredContext = 256 * 1024;
constexpr double kLeastExpertShare = 0.25;
// Each chunk then fetches nearly every expert, so chunks are cut only once this few requests run.
constexpr int32_t kFewTieredSlots = 4;

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
constexpr int32_t kMaxSlots = 4096;
constexpr int32_t kMaxPrefillRows = 65536;
constexpr int32_t kMaxPages = std::numeric_limits<int32_t>::max() / kPageTokens;
// Defaults shrink to fit, but not below these.
constexpr int32_t kLeastContext = 4096;
constexpr int32_t kLeastPrefillRows = 256;
// Of the memory that the weights leave, running requests' recurrent states take at most the first share by default,
// and with the workspace the second. Snapshots take the third share of what then remains, and pages the rest.
constexpr double kLiveStateShare = 0.35;
constexpr double kWorkingShare = 0.6;
constexpr double kSnapshotShare = 0.25;

int32_t context_in(int64_t pages) { return static_cast<int32_t>(pages * kPageTokens - kMaxProposals - 1); }

// The least memory that meets the options.
Capacity least_capacity(const Deployment& deployment, const EngineOptions& options, const Defaults& defaults) {
  const int32_t model_context = deployment.model.max_context();
  Capacity capacity{.max_context = options.max_context.value_or(model_context),
                    .slots = options.max_running.value_or(defaults.slots),
                    .max_proposals = deployment.max_proposals,
                    .cache_type = options.cache_type};
  require(capacity.max_context <= model_context,
          "--context-length {} is more than the model's own limit; use at most {}", capacity.max_context,
          model_context);
  require(capacity.slots <= kMaxSlots, "--max-running-requests {} is too many; use at most {}", capacity.slots,
          kMaxSlots);
  // Chunks are always bounded, since the workspace is reserved for the largest.
  capacity.max_prefill_rows =
      static_cast<int32_t>(std::min<int64_t>({options.max_prefill_rows.value_or(defaults.prefill_rows),
                                              int64_t{capacity.max_context} * capacity.slots, kMaxPrefillRows}));
  capacity.states = capacity.slots;
  capacity.pages = page_table_columns(options.max_context.value_or(std::min(model_context, kLeastContext)));
  if (options.max_cache_tokens) {
    capacity.pages =
        static_cast<int32_t>(std::min<int64_t>(1 + (*options.max_cache_tokens - 1) / kPageTokens, kMaxPages));
  }
  return capacity;
}

// A stripe holds one page in so many, and a stage may have no layer with pages.
int64_t bytes_per_page(const Deployment& deployment, Capacity capacity) {
  const int32_t stripes = deployment.placement.stripe.count;
  const int64_t before = measure_memory(deployment, capacity).pages;
  capacity.pages += stripes;
  return std::max<int64_t>(ceil_div(measure_memory(deployment, capacity).pages - before, stripes), 1);
}

std::string what_would_fit(const Deployment& deployment, const EngineOptions& options, const Capacity& capacity,
                           int64_t budget) {
  const auto total = [&](int32_t slots, int32_t pages, int32_t prefill_rows) {
    Capacity trial = capacity;
    trial.slots = trial.states = slots;
    trial.pages = pages;
    trial.max_prefill_rows = prefill_rows;
    return measure_memory(deployment, trial).total();
  };
  const int32_t least_rows = std::min(capacity.max_prefill_rows, kLeastPrefillRows);
  const int64_t page_bytes = bytes_per_page(deployment, capacity);
  for (const int32_t rows : {capacity.max_prefill_rows, least_rows}) {
    for (int32_t slots = capacity.slots; slots >= 1; slots /= 2) {
      const int64_t pages = std::min<int64_t>((budget - total(slots, 0, rows)) / page_bytes, capacity.pages);
      if (pages < std::min(capacity.pages, page_table_columns(kLeastContext))) continue;
      return fmt::format("this would fit: --context-length {} --max-running-requests {} --chunked-prefill-size {}{}",
                         std::min(capacity.max_context, context_in(pages)), slots, rows,
                         options.max_cache_tokens ? fmt::format(" --max-total-tokens {}", pages * kPageTokens) : "");
    }
  }
  return "no setting fits, so spread it over more devices with --tp-size or --pp-size, and try one of them with "
         "--rehearse";
}

// Cuts the sizes that the options leave open. Returns what it then takes, which may still be too much.
MemoryUse shrink(const Deployment& deployment, const EngineOptions& options, int64_t budget, Capacity& capacity) {
  MemoryUse use = measure_memory(deployment, capacity);
  const int64_t beside_weights = budget - use.weights - use.draft_weights;
  for (;; use = measure_memory(deployment, capacity)) {
    const bool can_cut_slots = !options.max_running && capacity.slots > 1;
    const bool can_cut_rows = !options.max_prefill_rows && capacity.max_prefill_rows > kLeastPrefillRows;
    const bool is_short = use.states + use.workspace + use.expert_tiers > kWorkingShare * (beside_weights - use.pages);
    const bool spares_rows = !can_cut_rows || (capacity.expert_slots && capacity.slots > kFewTieredSlots);
    if (can_cut_slots && (use.states > kLiveStateShare * beside_weights || (is_short && spares_rows))) {
      capacity.states = capacity.slots = capacity.slots * 3 / 4;
    } else if (can_cut_rows && is_short) {
      capacity.max_prefill_rows /= 2;
    } else {
      return use;
    }
  }
}

// Gives what `use` leaves of the budget to snapshots and pages.
void grow(const Deployment& deployment, const EngineOptions& options, const Defaults& defaults, const MemoryUse& use,
          int64_t budget, Capacity& capacity) {
  Capacity one_more = capacity;
  ++one_more.states;
  const int64_t state_bytes = std::max<int64_t>(measure_memory(deployment, one_more).states - use.states, 1);
  const int64_t page_bytes = bytes_per_page(deployment, capacity);
  int64_t spare = budget - use.total();
  if (options.prefix_cache) {
    const int32_t most = capacity.expert_slots ? capacity.slots + 16 : 3 * capacity.slots + 32;
    const auto snapshots = std::min<int64_t>(most, static_cast<int64_t>(kSnapshotShare * spare) / state_bytes);
    capacity.states += static_cast<int32_t>(snapshots);
    spare -= snapshots * state_bytes;
  }
  if (!options.max_cache_tokens) {
    // Each state belongs to at most one context's worth of pages, so more could never be used.
    const int64_t context_pages = page_table_columns(capacity.max_context);
    const int64_t usual = std::min(defaults.cache_tokens / kPageTokens, defaults.cache_bytes / page_bytes);
    const int64_t useful = std::clamp(usual, context_pages, context_pages * capacity.states);
    capacity.pages = static_cast<int32_t>(std::min<int64_t>({capacity.pages + spare / page_bytes, useful, kMaxPages}));
  }
  capacity.max_context = std::min(capacity.max_context, context_in(capacity.pages));
  // With no recurrent state, they only counted the contexts to keep. Any run of pages is then a prefix to reuse.
  if (deployment.model.kimi() == nullptr) capacity.states = 0;
}

int64_t device_expert_cap(const EngineOptions& options, const DeviceInfo& device) {
  const int64_t cap = options.expert_cache_bytes.value_or(kNoLimit);
  return device.is_gpu ? cap : std::min(cap, options.expert_ram_bytes.value_or(kNoLimit));
}

// Tiers are far slower, so a large cache or batch that the options ask for is no reason for them.
bool needs_tiers(const Deployment& deployment, Capacity capacity, int64_t budget, int64_t expert_cap) {
  const ExpertSet experts = expert_set(deployment);
  if (experts.total() == 0) return false;
  capacity.slots = capacity.states = 1;
  capacity.max_context = std::min(capacity.max_context, kLeastContext);
  capacity.pages = std::min(capacity.pages, page_table_columns(kLeastContext));
  capacity.max_prefill_rows = std::min(capacity.max_prefill_rows, kLeastPrefillRows);
  return expert_cap < experts.total() * experts.shape.bytes() || measure_memory(deployment, capacity).total() > budget;
}

ExpertSlots fit_experts(const Deployment& deployment, const EngineOptions& options, const DeviceInfo& device,
                        const Capacity& capacity, int64_t budget, int64_t ram_bytes) {
  const ExpertSet experts = expert_set(deployment);
  const auto slots_in = [&](int64_t bytes, int64_t cap) {
    const int64_t slots = std::min(bytes / experts.slot_bytes(), cap / experts.shape.bytes());
    return static_cast<int32_t>(std::clamp<int64_t>(slots, 0, experts.total()));
  };
  const MemoryUse use = measure_memory(deployment, capacity);
  const int32_t on_device = slots_in(budget - use.total(), device_expert_cap(options, device));
  if (!device.is_gpu) return {.ram = on_device};
  // The host needs about as much room to run experts as the GPU. A rehearsal's share their storage.
  const int32_t in_ram = slots_in(ram_bytes - use.expert_tiers, options.expert_ram_bytes.value_or(kNoLimit));
  return {.has_gpu = true, .gpu = on_device, .ram = deployment.placement.is_rehearsal ? experts.total() : in_ram};
}

}  // namespace

std::string MemoryUse::describe() const {
  const std::string draft = draft_weights > 0 ? fmt::format(", draft {}", format_bytes(draft_weights)) : "";
  const std::string recurrent = states > 0 ? fmt::format(", recurrent states {}", format_bytes(states)) : "";
  const std::string experts =
      expert_tiers > 0 ? fmt::format(" without experts, experts {}", format_bytes(expert_tiers)) : "";
  return fmt::format("weights {}{}{}, cache pages {}{}, workspace {}", format_bytes(weights), experts, draft,
                     format_bytes(pages), recurrent, format_bytes(workspace));
}

MemoryUse measure_memory(const Deployment& deployment, const Capacity& capacity) {
  Arenas arenas;
  const RankLayout layout(deployment, capacity, arenas);
  const std::optional<ExpertSlots>& slots = capacity.expert_slots;
  return {arenas.weights.bytes(),
          arenas.draft_weights.bytes(),
          arenas.pages.bytes(),
          arenas.states.bytes(),
          arenas.workspace.bytes(),
          slots ? ExpertTiers::device_bytes(expert_set(deployment), slots->on_device(), capacity.max_rows()) : 0};
}

Capacity fit_capacity(const Deployment& deployment, const EngineOptions& options, const DeviceInfo& device,
                      std::optional<int64_t> ram_bytes) {
  Defaults defaults = device.is_gpu ? kGpuDefaults : kCpuDefaults;
  const int64_t budget =
      std::min(static_cast<int64_t>(options.memory_fraction.value_or(defaults.memory_fraction) * device.total_bytes),
               device.free_bytes - defaults.headroom_bytes);

  Capacity capacity = least_capacity(deployment, options, defaults);
  int64_t cache_budget = budget;
  const int64_t expert_cap = device_expert_cap(options, device);
  if (ram_bytes && needs_tiers(deployment, capacity, budget, expert_cap)) {
    capacity.expert_slots = ExpertSlots{};
    capacity.any_rank_tiers_experts = true;
    capacity.states = capacity.slots = options.max_running.value_or(kTieredSlots);
    if (!options.max_context) capacity.max_context = std::min(capacity.max_context, kTieredContext);
    defaults.cache_tokens = kTieredContext;
    const MemoryUse use = measure_memory(deployment, capacity);
    const auto share = static_cast<int64_t>(kLeastExpertShare * (budget - use.weights - use.draft_weights));
    cache_budget -= std::clamp<int64_t>(share, 0, expert_cap);
  }

  const MemoryUse use = shrink(deployment, options, cache_budget, capacity);
  if (use.total() > budget) {
    throw InputError("the model does not fit: it needs {} ({}), and moat may use {} of the {} on {}; {}",
                     format_bytes(use.total()), use.describe(), format_bytes(std::max<int64_t>(budget, 0)),
                     format_bytes(device.total_bytes), device.name,
                     what_would_fit(deployment, options, capacity, budget));
  }
  grow(deployment, options, defaults, use, std::max(cache_budget, use.total()), capacity);
  if (ram_bytes && capacity.expert_slots) {
    capacity.expert_slots = fit_experts(deployment, options, device, capacity, budget, *ram_bytes);
  }
  return capacity;
}

// The rest is for the system, the server itself and cached prefixes.
int64_t spare_host_bytes(int64_t total_bytes, int64_t free_bytes) { return free_bytes - total_bytes / 10; }

ExpertSet expert_set(const Deployment& deployment) {
  const KimiConfig* model = deployment.model.kimi();
  if (model == nullptr) return {};
  const Placement& placement = deployment.placement;
  const int32_t first_layer = std::max(placement.first_layer(model->layer_count()), model->dense_layers);
  return {.shape = local_expert_shape(whole_expert_shape(*model), placement.shard),
          .layers = std::max(placement.end_layer(model->layer_count()) - first_layer, 0),
          .per_layer = model->moe.experts,
          .chosen = model->moe.chosen};
}

Capacity least_of(Capacity a, const Capacity& b) {
  for (const auto size :
       {&Capacity::max_context, &Capacity::slots, &Capacity::max_prefill_rows, &Capacity::pages, &Capacity::states}) {
    a.*size = std::min(a.*size, b.*size);
  }
  a.any_rank_tiers_experts |= b.any_rank_tiers_experts;
  return a;
}

}  // namespace moat

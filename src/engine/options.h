#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/stall.h"
#include "ops/mla.h"

namespace moat {

enum class SpeculativeAlgorithm { kOff, kDspark, kNgram };

struct SpeculationOptions {
  SpeculativeAlgorithm algorithm = SpeculativeAlgorithm::kOff;
  std::filesystem::path draft_path;
  std::optional<int32_t> max_proposals;  // the draft's whole block if absent
  bool trims = true;
  // In a rehearsal, the chance that each proposal survives.
  std::vector<float> rehearsed_survival = {0.85F, 0.66F, 0.49F, 0.36F, 0.26F, 0.13F, 0.09F};
};

struct RehearsalOptions {
  int32_t stage = 0;
  int32_t node_ranks = 8;
  double link_bits_per_second = 400e9;  // between nodes, in all and in each direction
};

// Sizes are for each rank.
struct PrefixTierOptions {
  std::optional<int64_t> ram_bytes;
  bool is_ram_for_all_ranks = false;
  std::optional<double> ram_ratio;  // to the device's cache, unless there are `ram_bytes`
  std::filesystem::path folder;     // empty for no tier on disk
  std::optional<int64_t> disk_bytes;
};

// What is absent follows from the device and the checkpoint.
struct EngineOptions {
  std::filesystem::path model_path;
  bool dummy_weights = false;
  bool rehearse = false;
  int32_t tp_size = 1;   // ranks that share each layer
  int32_t pp_size = 1;   // stages of whole layers
  int32_t dcp_size = 1;  // of a stage's ranks, how many share out each MLA cache
  RehearsalOptions rehearsal;
  std::optional<int32_t> max_context;
  std::optional<int32_t> max_running;
  std::optional<int32_t> max_prefill_rows;  // in one step
  std::optional<int64_t> max_cache_tokens;
  std::optional<double> memory_fraction;      // of the device's total, for everything that moat holds
  std::optional<int64_t> expert_cache_bytes;  // of each rank's experts in its fastest tier
  std::optional<int64_t> expert_ram_bytes;
  CacheType cache_type = CacheType::kBf16;
  bool prefix_cache = true;
  bool graphs = true;
  bool require_fast_kernels = false;  // refuses to start, where otherwise a slower kernel would stand in
  double stall_seconds = kDefaultStallSeconds;
  SpeculationOptions speculation;
  PrefixTierOptions prefix_tiers;
};

}  // namespace moat

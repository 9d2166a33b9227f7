#pragma once

#include "store/expert_choices.h"
#include "store/expert_costs.h"
#include "store/expert_memory.h"
#include "store/expert_reads.h"
#include "store/expert_stats.h"
#include "store/experts_on_cpu.h"
#include "store/experts_on_gpu.h"

namespace moat {

// Routed experts that do not all fit a device: the most used on the GPU, if there is one, the next in RAM, and the rest
// wherever their source keeps them. Every decision follows from the routing so far and from costs that are fixed at
// start, and none from how long something took.
class ExpertTiers {
 public:
  // A GPU and a CPU round differently, so beside a GPU experts move only in short spells. Between two of those, a batch
  // gets the same bits each time. The lengths are in rows.
  struct Spells {
    int32_t first_frozen = 1024;
    int32_t moving = 256;
    int32_t frozen = 4096;
  };

  struct Spec {
    ExpertSet set;
    ExpertSlots slots;
    int32_t max_rows = 0;
    std::vector<NumaNode> nodes = {NumaNode{}};
    // For a rehearsal, whose experts are all alike: RAM's slots share this many, which are read in rotation.
    std::optional<int32_t> shared_ram_slots;
    std::optional<ExpertCosts> costs;  // measured if absent
    Spells spells;
  };

  // Fills the tiers, evenly over the layers.
  ExpertTiers(const Spec& spec, std::unique_ptr<const ExpertSource> source, Backend& backend);
  // With `held` experts in the device's own memory, which for a CPU is RAM.
  static int64_t device_bytes(const ExpertSet& set, int32_t held, int32_t max_rows);

  // In place of Ops::experts, for each layer of a step in turn. It ignores args.experts, and needs a dense input. It
  // waits for the routing, so a graph is cut here.
  void run(int32_t layer, const ExpertsArgs& args);

  const ExpertSet& set() const { return set_; }
  ExpertSlots slots() const { return slots_; }
  const ExpertCosts& costs() const { return costs_; }
  const ExpertStats& stats() const { return stats_; }

 private:
  struct Jobs {
    std::vector<ExpertJob> on_gpu;
    std::vector<ExpertJob> in_ram;
    std::vector<ExpertJob> on_disk;
  };

  // expert_tiers.cpp
  void run_routed(int32_t layer, const ExpertsArgs& args);
  void find(ExpertJob job, Jobs& jobs);
  void point_at_ram(int32_t slot, ExpertJob& job);
  void compute(Jobs& jobs, const ExpertsArgs& args);
  void start_reading(std::span<ExpertJob> jobs, int32_t first_transit_slot, ExpertReads::Pending& pending);
  void compute_cold(std::span<ExpertJob> jobs, const ExpertsArgs& args);
  Matrix<Bf16> place_outputs(std::span<const ExpertJob> jobs);
  void end_step(int32_t rows);
  void freeze(bool is_frozen, int32_t rows);

  // expert_tiers_start.cpp
  std::vector<int32_t> keys_by_rank(int32_t first, int32_t count) const;
  void fill_ram();
  double fill_transit();
  void fill_gpu();
  ExpertCosts measure_costs(double disk_seconds);

  // Disk reads are waited for in groups, and this many groups are under way.
  static constexpr int32_t kReadGroup = 8;
  static constexpr int32_t kReadGroups = 4;

  Device& device_;
  Ops& ops_;
  ExpertSet set_;
  ExpertSlots slots_;
  int32_t max_rows_;
  ExpertCosts costs_;
  ExpertStats stats_;
  Spells spells_;
  int32_t rows_left_in_spell_ = 0;

  ExpertsOnCpu cpu_;
  ExpertMemory ram_;
  ExpertCache ram_cache_;  // counts only the uses that the GPU's cache misses
  int64_t ram_reads_ = 0;
  ExpertMemory transit_;  // for experts from disk that have not earned a slot
  // These two come after the memory that they write and read in the background.
  std::optional<ExpertReads> reads_;
  std::optional<ExpertsOnGpu> gpu_;

  Buffer host_ids_;
  Buffer host_input_;
  std::unique_ptr<Event> routed_;
  ExpertChoices choices_;
  Buffer places_;
  Buffer outputs_;  // a row for each choice
};

}  // namespace moat

#pragma once

#include "engine/options.h"
#include "plan/gpus.h"
#include "plan/model_shape.h"
#include "store/expert_set.h"

namespace moat::plan {

enum class EngineKind { kMoat, kSglang, kVllm };

std::string_view engine_name(EngineKind engine);

inline constexpr int32_t kNodeGpus = 8;

// What each node has beside its GPUs. The rates are sustained ones, by default of two recent sockets, PCIe 5 and two
// NVMe drives.
struct HostSpec {
  std::optional<int64_t> memory_bytes;  // if absent, a model must fit the GPUs
  double bytes_per_second = 400e9;
  double flops_per_second = 10e12;
  double pcie_bytes_per_second = 50e9;  // to each GPU
  double disk_bytes_per_second = 10e9;
};

// One server, on tp x pp GPUs.
struct Setup {
  ModelShape model;
  GpuSpec gpu;
  EngineKind engine = EngineKind::kMoat;
  EngineOptions options;  // as `moat serve` would get them. Other engines have flags of the same meanings
  int32_t dp = 1;         // groups of a stage's ranks, each attending for its own requests
  bool has_expert_parallelism = false;
  int32_t proposals = 0;                       // in each step; 0 for no speculation
  std::optional<double> accept_length;         // tokens that a step then yields
  bool acceptance_varies = true;               // from one request to another
  std::optional<double> link_bits_per_second;  // from one node to the others; all of its NICs if absent
  std::vector<std::string> slow_paths;         // fall-back kernels in use, which have constants of their own
  HostSpec host;

  // Of the rank whose GPU holds the smallest share of its experts.
  struct Tiers {
    ExpertSet experts;
    ExpertSlots slots;

    double gpu_share() const { return 1.0 * slots.gpu / experts.total(); }
  };
  std::optional<Tiers> tiers;  // from the memory plan; absent if the GPUs hold them all

  int32_t tp() const { return options.tp_size; }
  int32_t pp() const { return options.pp_size; }
  int32_t gpus() const { return tp() * pp(); }
  int32_t gpus_on_host() const { return std::min(gpus(), kNodeGpus); }
  int32_t attention_tp() const { return tp() / dp; }
  double tokens_per_step() const;
  // As in "TP8 PP2 DCP8 dspark-7".
  std::string layout() const;
  std::string speculation() const;
};

// Throws an InputError if the degrees do not suit the model, or the engine cannot serve it.
void check_setup(const Setup& setup);

// Users who each send a new request as soon as the last has ended.
struct Load {
  int32_t input_tokens = 1024;
  int32_t output_tokens = 1024;
  int32_t users = 1;
  std::optional<int32_t> requests;  // from them all; as many as `moat bench` sends if absent
  bool reports_means = false;       // of latencies, in place of medians

  int32_t tokens() const { return input_tokens + output_tokens; }
};

// Throws an InputError if a request is longer than the model allows, or the load is too large to simulate.
void check_load(const Setup& setup, const Load& load);

inline constexpr int32_t kMaxUsers = 16384;
inline constexpr int32_t kMaxGpus = 1024;

}  // namespace moat::plan

#pragma once

#include "engine/rank.h"
#include "sched/config.h"
#include "store/prefix_store.h"

namespace moat {

// A rank's host memory for prefixes, if the flags alone fix it.
std::optional<int64_t> asked_prefix_ram_bytes(const EngineOptions& options);

// A rank's share of host memory for prefixes. `device_bytes` is its cache on the device, and `free_bytes` its share of
// what the host has free.
int64_t prefix_ram_bytes(const EngineOptions& options, int64_t device_bytes, int64_t free_bytes);

// Divides a tier between pages and states. It is empty if that leaves no room for one of each.
TierSize size_tier(int64_t bytes, int64_t page_bytes, std::optional<int64_t> state_bytes);

// Opens a rank's tiers below the device. Make it before the weights load, and finish it after.
class PrefixSetup {
 public:
  struct Tiers {
    std::unique_ptr<PrefixStore> store;  // null if there are none
    TierConfig config;
    StoredPrefixes stored;  // on rank 0
  };

  // Throws an InputError if --prefix-cache-dir cannot be a folder. Any other trouble with it is logged, and costs the
  // disk's tier.
  PrefixSetup(const EngineOptions& options, const Deployment& deployment);

  // All the ranks of a cluster call it together.
  Tiers finish(const Rank& rank, Cluster* cluster) const;

 private:
  std::optional<Digest> digest_weights() const;
  std::unique_ptr<PrefixDisk> open_disk(const ItemLayout& pages, const ItemLayout& states, Cluster* cluster) const;
  TierSize size_disk(const PrefixDisk& disk, const std::function<TierSize(int64_t)>& sized,
                     int32_t ranks_on_host) const;

  const EngineOptions& options_;
  const Deployment& deployment_;
  std::optional<Digest> weights_;  // absent without a disk
};

}  // namespace moat

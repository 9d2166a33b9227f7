#pragma once

#include <vector>

#include "engine/rank_layout.h"

namespace moat {

// One rank's models, loaded on a device, with all of its memory reserved.
class Rank {
 public:
  // All the ranks of a cluster must make theirs together.
  Rank(const Deployment& deployment, const Capacity& capacity, const EngineOptions& options, Backend backend,
       Cluster* cluster = nullptr);
  ~Rank();

  Device& device() const { return *backend_.device; }
  Ops& ops() const { return *backend_.ops; }
  const Arenas& arenas() const { return arenas_; }
  const RankLayout& layout() const { return layout_; }
  Pass pass(const Batch& batch) const {
    return {ops(), *ranks_, *stripe_ranks_, stages_.get(), batch, expert_tiers_.get()};
  }
  // Null if the device holds every expert.
  const ExpertTiers* expert_tiers() const { return expert_tiers_.get(); }

  template <typename T>
  void upload(T* target, std::span<const T> values) const {
    if (!values.empty()) device().upload(target, std::as_bytes(values));
  }

 private:
  Arenas reserve(const Deployment& deployment, const Capacity& capacity);

  void connect(const Deployment& deployment, const RehearsalOptions& rehearsal, Cluster* cluster);

  Backend backend_;
  std::vector<Buffer> memory_;
  Arenas arenas_;
  RankLayout layout_;
  std::unique_ptr<Communicator> ranks_;
  std::unique_ptr<Communicator> stripe_ranks_;
  std::unique_ptr<StageLink> stages_;
  std::unique_ptr<ExpertTiers> expert_tiers_;
};

}  // namespace moat

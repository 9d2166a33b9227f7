#pragma once

#include <vector>

#include "engine/rank_layout.h"

namespace moat {

// One rank's models, loaded on a device, with all of its memory reserved.
class Rank {
 public:
  Rank(const Deployment& deployment, const Capacity& capacity, const EngineOptions& options, Backend backend);

  Device& device() const { return *backend_.device; }
  Ops& ops() const { return *backend_.ops; }
  const RankLayout& layout() const { return layout_; }
  Pass pass(const Batch& batch) const { return {ops(), *communicator_, batch}; }

  template <typename T>
  void upload(T* target, std::span<const T> values) const {
    if (!values.empty()) device().upload(target, std::as_bytes(values));
  }

 private:
  Arenas reserve(const Deployment& deployment, const Capacity& capacity);

  Backend backend_;
  std::unique_ptr<Communicator> communicator_;
  std::vector<Buffer> memory_;
  Arenas arenas_;
  RankLayout layout_;
};

}  // namespace moat

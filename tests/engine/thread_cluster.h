#pragma once

#include <future>

#include "engine/start.h"

namespace moat::test {

// An engine whose ranks are threads, each with a GPU-like back end. That way graphs, padding and several plans in
// flight are tested across ranks too, which no CPU deployment does.
class ThreadedEngine {
 public:
  explicit ThreadedEngine(const EngineOptions& options);

  Generator& operator*() const { return *engine_; }
  Generator* operator->() const { return engine_.get(); }

 private:
  std::vector<std::unique_ptr<Cluster>> ranks_;
  std::vector<std::future<void>> followers_;
  std::unique_ptr<Generator> engine_;
};

}  // namespace moat::test

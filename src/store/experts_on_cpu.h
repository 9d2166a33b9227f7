#pragma once

#include <optional>

#include "store/expert_runner.h"
#include "store/numa.h"
#include "store/task_threads.h"

namespace moat {

// Computes experts where they lie in RAM, in the checkpoint's layout. Each NUMA node has its own threads, which read
// only its own memory.
class ExpertsOnCpu {
 public:
  // `backend` is the model's. If it is a CPU's and there is one node, it does the work itself.
  ExpertsOnCpu(Backend& backend, std::span<const NumaNode> nodes, const ExpertSet& set, int32_t max_rows);

  Device& host() const { return *nodes_.front()->device; }

  // The jobs are in the order of their nodes. Returns their outputs, which last until the next call.
  Matrix<const Bf16> run(std::span<const ExpertJob> jobs, Matrix<const Bf16> input, Activation activation);

 private:
  struct Node {
    Backend own;  // empty if the model's is used
    Device* device = nullptr;
    Buffer scratch;
    std::optional<ExpertRunner> runner;
    std::optional<TaskThreads> thread;
  };

  int32_t width_;
  Buffer outputs_;
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace moat

#include "store/experts_on_cpu.h"

#include <algorithm>

#include "base/error.h"
#include "ops/scratch.h"

namespace moat {

ExpertsOnCpu::ExpertsOnCpu(Backend& backend, std::span<const NumaNode> nodes, const ExpertSet& set, int32_t max_rows)
    : width_(set.shape.width) {
  size_t processors = 0;
  for (const NumaNode& place : nodes) processors += place.processors.size();
  for (const NumaNode& place : nodes) {
    Node& node = *nodes_.emplace_back(std::make_unique<Node>());
    if (nodes.size() == 1 && !backend.device->info().is_gpu) {
      node.device = backend.device.get();
      node.runner.emplace(*backend.device, *backend.ops, set, max_rows);
      break;
    }
    ensure(backend.make_host != nullptr, "experts in RAM need a CPU back end");
    const auto set_up = [&](int /*thread*/) {
      run_on(place);
      node.own = backend.make_host(processors == 0 ? 1 : 1.0 * std::ssize(place.processors) / processors);
      node.device = node.own.device.get();
      node.scratch = node.device->allocate(experts_scratch_bytes(set.shape, max_rows, 1));
      node.own.ops->set_scratch({node.scratch.data(), static_cast<size_t>(node.scratch.bytes())});
      node.runner.emplace(*node.device, *node.own.ops, set, max_rows);
    };
    node.thread.emplace(1).post(set_up).get();
  }
  outputs_ = host().allocate(int64_t{max_rows} * set.chosen * width_ * int64_t{sizeof(Bf16)});
}

Matrix<const Bf16> ExpertsOnCpu::run(std::span<const ExpertJob> jobs, Matrix<const Bf16> input, Activation activation) {
  const Matrix<Bf16> outputs = dense_matrix(outputs_.data<Bf16>(), count_rows(jobs), width_);
  std::vector<std::future<void>> running;
  // The last to be started is the first node's, by the caller, which spares a host with one node two wake-ups a layer.
  while (!jobs.empty()) {
    const int32_t index = jobs.back().node;
    const std::span own(std::ranges::find(jobs, index, &ExpertJob::node), jobs.end());
    jobs = jobs.first(jobs.size() - own.size());
    Node& node = *nodes_[index];
    auto work = [=, &node, out = outputs.row_range(count_rows(jobs), count_rows(own))](int /*thread*/) {
      node.runner->prepare(own);
      node.runner->run(input, activation, out);
    };
    if (index > 0) {
      running.push_back(node.thread->post(work));
      continue;
    }
    std::packaged_task<void(int)> here(work);
    running.push_back(here.get_future());
    here(0);
  }
  finish_all(running);
  return outputs;
}

}  // namespace moat

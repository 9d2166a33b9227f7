#pragma once

#include <memory>

#include "store/expert_source.h"
#include "store/task_threads.h"

namespace moat {

// Reads experts in the background, in the order asked for.
class ExpertReads {
 public:
  using Pending = std::vector<std::future<void>>;

  explicit ExpertReads(std::unique_ptr<const ExpertSource> source) : source_(std::move(source)) {}

  // `target` is filled once finish_all(pending) returns.
  void start(int32_t key, std::byte* target, Pending& pending) {
    for (int32_t part = 0; part < source_->parts(); ++part) {
      pending.push_back(threads_.post([=, this](int thread) { source_->read(key, part, target, rooms_[thread]); }));
    }
  }

 private:
  // They mostly wait. With reads of megabytes, so many keep several NVMe drives busy.
  static constexpr int kThreads = 16;

  std::unique_ptr<const ExpertSource> source_;
  std::vector<std::vector<std::byte>> rooms_{kThreads};
  TaskThreads threads_{kThreads};
};

}  // namespace moat

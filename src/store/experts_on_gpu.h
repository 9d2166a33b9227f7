#pragma once

#include "ops/copy_stream.h"
#include "store/expert_cache.h"
#include "store/expert_runner.h"

namespace moat {

// The experts that a GPU holds, and the way in for the others. One that is copied lands in a ring, as the checkpoint
// lays it out, and is packed while the next is on the link: into a slot of the cache if it has earned one, and
// otherwise into one that the next call reuses.
class ExpertsOnGpu {
 public:
  static constexpr int32_t kMostCopiedAtOnce = 32;

  ExpertsOnGpu(Backend& backend, const ExpertSet& set, int32_t slots, int32_t max_rows);
  static int64_t device_bytes(const ExpertSet& set, int32_t slots, int32_t max_rows);

  ExpertCache& cache() { return cache_; }

  // Queues the jobs, whose outputs fill the first rows of `out`. Those that the cache lacks are copied from their
  // `weights`, which must not change before finish_copies() or the end of the device's work.
  void run(std::span<const ExpertJob> jobs, Matrix<const Bf16> input, Activation activation, Matrix<Bf16> out);
  void finish_copies() { link_->synchronize(); }

  // Queues copies that nothing will read, to be timed.
  void copy_in_vain(std::span<const ExpertJob> jobs);

 private:
  struct Landing {
    std::byte* data;
    std::unique_ptr<Event> copied;
    std::unique_ptr<Event> packed;
  };

  std::byte* slot(int32_t index) const { return memory_.data() + index * set_.slot_bytes(); }
  void fetch(const std::byte* source, std::byte* target);

  Device& device_;
  Ops& ops_;
  ExpertSet set_;
  int32_t cache_slots_;
  ExpertCache cache_;
  ExpertRunner runner_;
  Buffer memory_;  // the cache's slots, the passing ones, and the ring
  std::unique_ptr<CopyStream> link_;
  std::vector<Landing> ring_;
  size_t next_landing_ = 0;
};

}  // namespace moat

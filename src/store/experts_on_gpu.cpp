#include "store/experts_on_gpu.h"

#include <algorithm>

namespace moat {
namespace {

// Enough for the link to stay busy while the experts that came before are computed.
constexpr int32_t kRingSlots = 8;

int32_t passing_slots(const ExpertSet& set) { return std::min(ExpertsOnGpu::kMostCopiedAtOnce, set.per_layer); }

int64_t slot_memory_bytes(const ExpertSet& set, int32_t slots) {
  return (int64_t{slots} + passing_slots(set) + kRingSlots) * set.slot_bytes();
}

}  // namespace

ExpertsOnGpu::ExpertsOnGpu(Backend& backend, const ExpertSet& set, int32_t slots, int32_t max_rows)
    : device_(*backend.device),
      ops_(*backend.ops),
      set_(set),
      cache_slots_(slots),
      cache_(set.total(), slots),
      runner_(device_, ops_, set, max_rows),
      memory_(device_.allocate(slot_memory_bytes(set, slots))),
      link_(device_.make_copy_stream()) {
  for (int32_t i = 0; i < kRingSlots; ++i) {
    ring_.push_back({slot(slots + passing_slots(set) + i), link_->make_event(), device_.make_event()});
  }
}

int64_t ExpertsOnGpu::device_bytes(const ExpertSet& set, int32_t slots, int32_t max_rows) {
  return slot_memory_bytes(set, slots) + ExpertRunner::device_bytes(set, max_rows);
}

void ExpertsOnGpu::run(std::span<const ExpertJob> jobs, Matrix<const Bf16> input, Activation activation,
                       Matrix<Bf16> out) {
  if (jobs.empty()) return;
  std::vector<ExpertJob> placed(jobs.begin(), jobs.end());
  std::vector<std::pair<const std::byte*, std::byte*>> copies;
  int32_t next_passing = cache_slots_;
  for (ExpertJob& job : placed) {
    int32_t index = cache_.slot_of(job.key);
    if (index == kNone) {
      index = cache_.admit(job.key);
      if (index == kNone) index = next_passing++;
      copies.emplace_back(job.weights, slot(index));
    }
    job.weights = slot(index);
  }
  runner_.prepare(placed);  // first, or its few bytes would wait behind the copies
  for (const auto& [source, target] : copies) fetch(source, target);
  runner_.run(input, activation, out);
}

void ExpertsOnGpu::fetch(const std::byte* source, std::byte* target) {
  const Landing& landing = ring_[next_landing_++ % ring_.size()];
  link_->wait_for(*landing.packed);
  link_->copy(landing.data, source, set_.shape.bytes());
  landing.copied->record();
  device_.wait_for(*landing.copied);
  ops_.pack_experts({set_.shape, 1, landing.data, target});
  landing.packed->record();
}

void ExpertsOnGpu::copy_in_vain(std::span<const ExpertJob> jobs) {
  for (const ExpertJob& job : jobs) fetch(job.weights, slot(cache_slots_));
}

}  // namespace moat

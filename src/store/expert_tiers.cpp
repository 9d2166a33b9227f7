#include "store/expert_tiers.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/error.h"

// A layer's experts are taken in rounds. The GPU's share of a round is only queued, so it goes on while this thread
// and the CPU's others compute theirs, and the disk is read all the while. Outputs are summed at the end, in the order
// of each row's choices.
namespace moat {
namespace {

// The `index`th run of `size`, which is empty past the end.
std::span<ExpertJob> group_of(std::span<ExpertJob> jobs, size_t index, size_t size) {
  jobs = jobs.subspan(std::min(index * size, jobs.size()));
  return jobs.first(std::min(size, jobs.size()));
}

// This thread has nothing else to do, and the device idles for as long as it takes to wake.
void wait_alertly(Event& event) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (!event.reached()) {
    if (std::chrono::steady_clock::now() > deadline) return event.wait();
  }
}

template <typename T>
void download(Device& device, Matrix<const T> values, const Buffer& target) {
  ensure(values.stride == values.cols, "experts in tiers need dense rows");
  device.download({target.data(), sizeof(T) * values.rows * values.cols}, values.data);
}

}  // namespace

void ExpertTiers::run(int32_t layer, const ExpertsArgs& args) {
  download(device_, args.ids, host_ids_);
  download(device_, args.input, host_input_);
  device_.call_host([this, layer, args] { run_routed(layer, args); });
}

void ExpertTiers::run_routed(int32_t layer, const ExpertsArgs& args) {
  // This also ends the last layer's copies, so RAM may be written again.
  routed_->record();
  wait_alertly(*routed_);
  choices_.sort({host_ids_.data<int32_t>(), static_cast<size_t>(args.ids.rows) * set_.chosen}, set_.chosen,
                set_.per_layer);
  Jobs jobs;
  for (int32_t expert = 0; expert < set_.per_layer; ++expert) {
    const std::span<const int32_t> rows = choices_.rows_of(expert);
    if (!rows.empty()) find({layer * set_.per_layer + expert, rows}, jobs);
  }
  // One a layer is enough to follow a change of topic, and bounds what a step pays for later ones.
  for (std::vector<ExpertJob>* cold : {&jobs.in_ram, &jobs.on_disk}) {
    const auto most_used = std::ranges::max_element(*cold, {}, &ExpertJob::uses);
    if (!gpu_ || most_used == cold->end() || !gpu_->cache().is_wanted(most_used->key)) continue;
    most_used->must_copy = true;
    break;
  }
  compute(jobs, args);

  device_.upload(places_.data(), std::as_bytes(choices_.places()));
  ops_.mix_rows({dense_matrix(outputs_.data<Bf16>(), choices_.next_place(), set_.shape.width),
                 dense_matrix(places_.data<int32_t>(), args.ids.rows, set_.chosen), args.weights, args.out});
  if (layer == set_.layers - 1) end_step(choices_.next_place() / set_.chosen);
}

void ExpertTiers::find(ExpertJob job, Jobs& jobs) {
  const auto add = [&](std::vector<ExpertJob>& list, ExpertTierStats& tier) {
    list.push_back(job);
    ++tier.hits;
    tier.hit_bytes += set_.shape.bytes();
  };
  const auto rows = static_cast<int32_t>(job.rows.size());
  if (gpu_) {
    if (gpu_->cache().use(job.key, rows) != kNone) return add(jobs.on_gpu, stats_.gpu);
    job.uses = gpu_->cache().uses(job.key);
  }
  const int32_t slot = ram_cache_.use(job.key, rows);
  if (slot == kNone) return add(jobs.on_disk, stats_.disk);
  point_at_ram(slot, job);
  add(jobs.in_ram, stats_.ram);
}

void ExpertTiers::point_at_ram(int32_t slot, ExpertJob& job) {
  // By rotation, all of the shared memory is read between two uses of a slot, so none is found in the CPU's caches.
  if (ram_.slots() < slots_.ram) slot = static_cast<int32_t>(ram_reads_++ % ram_.slots());
  job.weights = ram_.data(slot);
  job.node = ram_.node_of(slot);
}

void ExpertTiers::compute(Jobs& jobs, const ExpertsArgs& args) {
  std::array<ExpertReads::Pending, kReadGroups> pending;
  const auto start_group = [&](int32_t group) {
    start_reading(group_of(jobs.on_disk, group, kReadGroup), group % kReadGroups * kReadGroup,
                  pending[group % kReadGroups]);
  };
  for (int32_t group = 0; group < kReadGroups; ++group) start_group(group);

  if (gpu_) gpu_->run(jobs.on_gpu, args.input, args.activation, place_outputs(jobs.on_gpu));
  constexpr int32_t kRound = ExpertsOnGpu::kMostCopiedAtOnce;
  for (int32_t round = 0; round < ceil_div(std::ssize(jobs.in_ram), kRound); ++round) {
    compute_cold(group_of(jobs.in_ram, round, kRound), args);
  }
  const int64_t groups = ceil_div(std::ssize(jobs.on_disk), kReadGroup);
  for (int32_t group = 0; group < groups; ++group) {
    finish_all(pending[group % kReadGroups]);
    compute_cold(group_of(jobs.on_disk, group, kReadGroup), args);
    if (gpu_ && group + kReadGroups < groups) gpu_->finish_copies();
    start_group(group + kReadGroups);
  }
}

void ExpertTiers::start_reading(std::span<ExpertJob> jobs, int32_t first_transit_slot, ExpertReads::Pending& pending) {
  for (int32_t transit_slot = first_transit_slot; ExpertJob& job : jobs) {
    const int32_t kept_slot = ram_cache_.admit(job.key);
    const ExpertMemory& memory = kept_slot == kNone ? transit_ : ram_;
    const int32_t slot = kept_slot == kNone ? transit_slot++ : kept_slot;
    job.weights = memory.data(slot);
    job.node = memory.node_of(slot);
    reads_.value().start(job.key, memory.data(slot), pending);
  }
}

void ExpertTiers::compute_cold(std::span<ExpertJob> jobs, const ExpertsArgs& args) {
  const std::span<const ExpertJob> copied = jobs.first(split_jobs(jobs, costs_));
  if (gpu_) {
    gpu_->run(copied, args.input, args.activation, place_outputs(copied));
    stats_.copied_bytes += std::ssize(copied) * set_.shape.bytes();
    for (const ExpertJob& job : copied) {
      if (gpu_->cache().slot_of(job.key) != kNone) ram_cache_.forget(job.key);
    }
  }
  const std::span<const ExpertJob> rest = jobs.subspan(copied.size());
  if (rest.empty()) return;
  const Matrix<const Bf16> outputs =
      cpu_.run(rest, dense_matrix(host_input_.data<Bf16>(), args.input.rows, args.input.cols), args.activation);
  device_.upload(place_outputs(rest).data, std::as_bytes(std::span(outputs.data, outputs.rows * outputs.stride)));
}

Matrix<Bf16> ExpertTiers::place_outputs(std::span<const ExpertJob> jobs) {
  const int32_t first = choices_.next_place();
  for (const ExpertJob& job : jobs) choices_.place(job.key % set_.per_layer);
  return dense_matrix(outputs_.data<Bf16>(), 0, set_.shape.width).row_range(first, choices_.next_place() - first);
}

void ExpertTiers::end_step(int32_t rows) {
  ram_cache_.end_step();
  if (!gpu_) return;
  gpu_->cache().end_step();
  rows_left_in_spell_ -= rows;
  if (rows_left_in_spell_ > 0) return;
  const bool freezes = !ram_cache_.is_frozen();
  freeze(freezes, freezes ? spells_.frozen : spells_.moving);
}

void ExpertTiers::freeze(bool is_frozen, int32_t rows) {
  ram_cache_.set_frozen(is_frozen);
  gpu_.value().cache().set_frozen(is_frozen);
  rows_left_in_spell_ = rows;
}

}  // namespace moat

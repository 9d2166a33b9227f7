// How the tiers are laid out, filled and timed.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "base/log.h"
#include "base/units.h"
#include "store/expert_tiers.h"

namespace moat {
namespace {

constexpr int32_t kTimedExperts = 12;  // about what a CPU takes of one token's in a layer
constexpr int32_t kTimedRows = 64;
constexpr int32_t kTimings = 5;

int64_t place_bytes(const ExpertSet& set, int64_t rows) { return rows * set.chosen * int64_t{sizeof(int32_t)}; }
int64_t row_bytes(const ExpertSet& set, int64_t rows) { return rows * set.shape.width * int64_t{sizeof(Bf16)}; }

template <typename Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <typename Timing>
double median_of(const Timing& timing) {
  std::array<double, kTimings> seconds{};
  std::ranges::generate(seconds, timing);
  std::ranges::sort(seconds);
  return seconds[kTimings / 2];
}

}  // namespace

ExpertTiers::ExpertTiers(const Spec& spec, std::unique_ptr<const ExpertSource> source, Backend& backend)
    : device_(*backend.device),
      ops_(*backend.ops),
      set_(spec.set),
      slots_(spec.slots),
      max_rows_(spec.max_rows),
      costs_{.nodes = static_cast<int32_t>(spec.nodes.size())},
      spells_(spec.spells),
      cpu_(backend, spec.nodes, set_, max_rows_),
      ram_(cpu_.host(), spec.nodes, std::min(slots_.ram, spec.shared_ram_slots.value_or(slots_.ram)),
           set_.slot_bytes()),
      ram_cache_(set_.total(), slots_.ram),
      transit_(cpu_.host(), spec.nodes, slots_.ram < set_.total() ? kReadGroups * kReadGroup : 0, set_.slot_bytes()),
      reads_(std::in_place, std::move(source)),
      host_ids_(device_.allocate_host(place_bytes(set_, max_rows_))),
      host_input_(device_.allocate_host(row_bytes(set_, max_rows_))),
      routed_(device_.make_event()),
      places_(device_.allocate(place_bytes(set_, max_rows_))),
      outputs_(device_.allocate(row_bytes(set_, max_rows_) * set_.chosen)) {
  if (slots_.has_gpu) gpu_.emplace(backend, set_, slots_.gpu, max_rows_);
  fill_ram();
  const double disk_seconds = fill_transit();
  if (gpu_ && !(ram_.pin(device_) && transit_.pin(device_))) {
    log::warning("the experts' RAM cannot be pinned, so copies to the GPU are slow; raise `ulimit -l`");
  }
  costs_ = spec.costs ? *spec.costs : measure_costs(disk_seconds);
  fill_gpu();
  end_step(0);
  if (gpu_) freeze(true, spells_.first_frozen);
  if (transit_.slots() == 0) reads_.reset();

  const int64_t bytes = set_.shape.bytes();
  stats_ = {.gpu = {.held_bytes = slots_.gpu * bytes},
            .ram = {.held_bytes = slots_.ram * bytes},
            .disk = {.held_bytes = slots_.only_on_disk(set_) * bytes}};
}

// A CPU has no ring or passing slots, but the transit slots, which are no more.
int64_t ExpertTiers::device_bytes(const ExpertSet& set, int32_t held, int32_t max_rows) {
  return ExpertsOnGpu::device_bytes(set, held, max_rows) + place_bytes(set, max_rows) +
         row_bytes(set, max_rows) * set.chosen;
}

// Until they have been used, experts rank by id. The keys come ascending, which is about their order on disk.
std::vector<int32_t> ExpertTiers::keys_by_rank(int32_t first, int32_t count) const {
  std::vector<int32_t> keys(count);
  for (int32_t i = 0; i < count; ++i) {
    const int32_t rank = (first + i) % set_.total();
    keys[i] = rank % set_.layers * set_.per_layer + rank / set_.layers;
  }
  std::ranges::sort(keys);
  return keys;
}

void ExpertTiers::fill_ram() {
  constexpr int32_t kTenths = 10;
  const std::vector<int32_t> keys = keys_by_rank(slots_.gpu, slots_.ram);
  std::vector<ExpertReads::Pending> pending(kTenths);
  for (const int32_t key : keys) {
    const int32_t slot = ram_cache_.admit(key);
    if (slot < ram_.slots())
      reads_.value().start(key, ram_.data(slot), pending[int64_t{slot} * kTenths / ram_.slots()]);
  }
  const int64_t bytes = ram_.slots() * set_.shape.bytes();
  for (int32_t tenth = 1; tenth <= kTenths; ++tenth) {
    finish_all(pending[tenth - 1]);
    if (bytes <= 4 * kGiB) continue;
    log::info("loading experts into RAM [{:<10}] {} of {}", std::string(tenth, '#'),
              format_bytes(bytes / kTenths * tenth), format_bytes(bytes));
  }
}

// Returns the seconds that an expert takes to read.
double ExpertTiers::fill_transit() {
  if (transit_.slots() == 0) return 0;
  const double seconds = seconds_of([&] {
    ExpertReads::Pending pending;
    for (int32_t slot = 0; const int32_t key : keys_by_rank(slots_.gpu + slots_.ram, transit_.slots())) {
      reads_.value().start(key, transit_.data(slot++), pending);
    }
    finish_all(pending);
  });
  return seconds / transit_.slots();
}

// As a step in which no row chooses them, and all must be copied.
void ExpertTiers::fill_gpu() {
  Jobs jobs;
  for (const int32_t key : keys_by_rank(0, slots_.gpu)) find({.key = key, .must_copy = true}, jobs);
  choices_.sort({}, set_.chosen, set_.per_layer);
  compute(jobs, {});
  device_.synchronize();
}

ExpertCosts ExpertTiers::measure_costs(double disk_seconds) {
  const ExpertMemory& memory = ram_.slots() >= transit_.slots() ? ram_ : transit_;
  const std::vector<int32_t> rows(std::min(kTimedRows, max_rows_), 0);
  std::fill_n(host_input_.data<Bf16>(), set_.shape.width, to_bf16(0.5F));
  const Matrix<const Bf16> input = dense_matrix(host_input_.data<Bf16>(), 1, set_.shape.width);

  int32_t next_slot = 0;
  const auto sample = [&](int32_t count, int32_t rows_each) {
    std::vector<ExpertJob> jobs(std::min(count, max_rows_ * set_.chosen / rows_each));
    for (ExpertJob& job : jobs) {
      const int32_t slot = next_slot++ % memory.slots();
      job = {.rows = std::span(rows).first(rows_each), .weights = memory.data(slot), .node = memory.node_of(slot)};
    }
    std::ranges::sort(jobs, {}, &ExpertJob::node);
    return jobs;
  };
  const auto time_cpu = [&](int32_t count, int32_t rows_each) {
    const std::vector<ExpertJob> jobs = sample(count, rows_each);
    const auto most_on_a_node = static_cast<double>(ceil_div(std::ssize(jobs), costs_.nodes));
    return seconds_of([&] { cpu_.run(jobs, input, {}); }) / most_on_a_node / rows_each;
  };

  const auto time_copies = [&] {
    const std::vector<ExpertJob> jobs = sample(kTimedExperts, 1);
    const double seconds = seconds_of([&] {
      gpu_->copy_in_vain(jobs);
      device_.synchronize();
    });
    return seconds / static_cast<double>(jobs.size());
  };
  // As in a step, the link takes some of the memory's bandwidth meanwhile.
  const auto time_one_row = [&] {
    if (gpu_) gpu_->copy_in_vain(sample(kTimedExperts, 1));
    const double seconds = time_cpu(kTimedExperts * costs_.nodes, 1);
    device_.synchronize();
    return seconds;
  };
  // With its share of the reading, so that a long prompt's experts err towards the GPU.
  const auto time_each_row = [&] { return time_cpu(2 * costs_.nodes, static_cast<int32_t>(rows.size())); };
  return {gpu_ ? median_of(time_copies) : INFINITY, median_of(time_one_row), median_of(time_each_row), disk_seconds,
          costs_.nodes};
}

}  // namespace moat

#include "sched/admission.h"

#include <algorithm>

namespace moat {
namespace {

// How far into the queue a step looks past jobs that cannot start.
constexpr int kMaxPassedOver = 256;
// A shorter shared prefix is cheaper to compute again than to wait for.
constexpr int32_t kMinSharedTokens = 4 * kPageTokens;
// A leader may fail to get its prefix cached, so a job's patience has an end.
constexpr int32_t kMaxLeaders = 3;
// The disk takes two, and what was restored may prove corrupt, or be evicted before the job can start.
constexpr int32_t kMaxRestores = 8;
// A job waits for the disk this much longer than it would take to compute what it is to gain.
constexpr double kDiskPatienceSeconds = 5;

// In whole pages, or 0 if they part before `least`. The end is compared first, as most prompts start alike.
int32_t shared_tokens(std::span<const TokenId> a, std::span<const TokenId> b, size_t least) {
  if (std::min(a.size(), b.size()) < least) return 0;
  if (!std::ranges::equal(a.first(least).last(kPageTokens), b.first(least).last(kPageTokens))) return 0;
  const auto shared = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  return shared < least ? 0 : static_cast<int32_t>(shared / kPageTokens * kPageTokens);
}

}  // namespace

Runs::iterator place_of(Runs& runs, int64_t arrival) {
  return std::ranges::lower_bound(runs, arrival, {}, [](const auto& run) { return run->job().arrival; });
}

bool Admission::Waiter::is_following() const {
  const auto run = leader.lock();
  return run && !run->has_ended() && run->length() < awaited_tokens;
}

void Admission::enqueue(std::unique_ptr<Job> job) {
  const int64_t arrival = job->arrival;
  queue_.emplace(arrival, Waiter{std::move(job)});
}

void Admission::admit(Runs& running, SchedulerStats& stats) {
  if (queue_.empty() || !has_slot_and_state(0)) return;
  int32_t claimed_slots = 0;
  int32_t promised_pages = 0;
  for (const auto& run : running) promised_pages += headroom_pages(*run);

  // Set by the first job that lacks pages, so that small jobs pass it but can never starve it.
  std::optional<int32_t> overtaking_pages;
  int passed_over = 0;
  for (auto entry = queue_.begin(); entry != queue_.end() && passed_over < kMaxPassedOver;) {
    Waiter& waiter = entry->second;
    Job& job = *waiter.job;
    const int32_t pages = pages_with_headroom(job);
    if (waiter.is_restoring() && now_ > waiter.disk_deadline.value_or(now_)) {
      waiter.restore.reset();
      waiter.lowest_tier = Tier::kRam;
      ++stats.tiers[static_cast<size_t>(Tier::kDisk)].failures;
    }
    std::optional<PrefixCache::Hit> hit;
    if (!waiter.is_following() && !waiter.is_restoring() && pages <= overtaking_pages.value_or(pages)) {
      hit = look_up(waiter, running, cache_.available_pages() - promised_pages);
    }
    if (waiter.is_restoring() && !waiter.disk_deadline) {
      promised_pages += waiter.claimed_pages;
      if (overtaking_pages) *overtaking_pages -= pages;
      if (!has_slot_and_state(++claimed_slots)) return;
      ++entry;
      continue;
    }
    if (!hit) {
      if (!overtaking_pages && !waiter.is_following() && !waiter.is_restoring()) {
        overtaking_pages = pages_for_overtakers(job, running);
      }
      ++passed_over;
      ++entry;
      continue;
    }

    if (job.cached_tokens == kNone) {
      job.cached_tokens = hit->prefix.token_count();
      count_hit(waiter, job.cached_tokens, stats);
    }
    const auto reused = std::span(job.tokens).first(hit->prefix.token_count());
    auto run = std::make_shared<Run>(std::move(waiter.job), slots_.take(), std::move(*hit), cache_, config_);
    // Lower tiers would otherwise take a prefix that the device keeps serving for an unused one.
    tiers_.save(job.request.cache_salt, reused);
    promised_pages += headroom_pages(*run);
    if (overtaking_pages) *overtaking_pages -= pages;
    running.insert(place_of(running, entry->first), std::move(run));
    entry = queue_.erase(entry);
    if (!has_slot_and_state(claimed_slots)) return;
  }
}

void Admission::count_hit(const Waiter& waiter, int32_t tokens, SchedulerStats& stats) {
  stats.prompt_tokens += waiter.job->prompt_tokens;
  stats.cached_prompt_tokens += tokens;
  const int32_t above_disk = std::min(tokens, waiter.ram_tokens);
  const int32_t on_device = std::min(above_disk, waiter.device_tokens);
  auto& [device, ram, disk] = stats.tiers;
  device.hit_tokens += on_device;
  ram.hit_tokens += above_disk - on_device;
  disk.hit_tokens += tokens - above_disk;
}

bool Admission::has_slot_and_state(int32_t claimed_slots) const {
  return slots_.free_count() > claimed_slots && (config_.states == 0 || cache_.has_available_state());
}

int32_t Admission::pages_with_headroom(const Job& job) const {
  return std::min(job.max_pages, ceil_div(job.length() + config_.headroom_tokens, kPageTokens));
}

int32_t Admission::headroom_pages(const Run& run) const {
  return std::max(pages_with_headroom(run.job()) - run.page_count(), 0);
}

// The pages that younger jobs may yet take, if this one is to fit once the runs older than it have ended.
int32_t Admission::pages_for_overtakers(const Job& job, const Runs& running) const {
  int32_t pages = config_.pages - pages_with_headroom(job);
  for (const auto& run : running) {
    if (run->job().arrival > job.arrival) pages -= run->page_count() + headroom_pages(*run);
  }
  return pages;
}

std::optional<PrefixCache::Hit> Admission::look_up(Waiter& waiter, const Runs& running, int32_t spare_pages) {
  if (waiter.pages_needed > spare_pages) return std::nullopt;
  const Job& job = *waiter.job;
  const int32_t available_before = cache_.available_pages();
  PrefixCache::Hit hit;
  if (config_.prefix_cache) hit = cache_.find(job.request.cache_salt, job.reusable_tokens());
  const int32_t newly_pinned = available_before - cache_.available_pages();
  waiter.pages_needed = pages_with_headroom(job) - hit.prefix.page_count() + newly_pinned;
  const bool fits = waiter.pages_needed <= spare_pages;
  if (fits && waiter.restores < kMaxRestores && start_restore(waiter, hit)) return std::nullopt;
  if (hit.prefix && waiter.leaders_followed < kMaxLeaders && follow_leader(waiter, running, hit)) return std::nullopt;
  if (!fits) return std::nullopt;
  return hit;
}

bool Admission::start_restore(Waiter& waiter, PrefixCache::Hit& hit) {
  const Job& job = *waiter.job;
  const auto restore = tiers_.restore(job.request.cache_salt, job.reusable_tokens(), waiter.lowest_tier, hit);
  if (!restore) return false;
  waiter.restore = restore->transfer;
  waiter.pages_needed = 0;
  ++waiter.restores;
  if (restore->from == Tier::kDisk) {
    const double rows = restore->tokens - restore->nearer_tokens;
    const double row_seconds =
        config_.cost.row_seconds + config_.cost.prefill_pair_seconds * (restore->tokens - rows / 2);
    waiter.disk_deadline = now_ + kDiskPatienceSeconds + rows * row_seconds;
    waiter.ram_tokens = std::min(waiter.ram_tokens, restore->nearer_tokens);
  } else {
    waiter.disk_deadline.reset();
    waiter.claimed_pages = pages_with_headroom(job) - restore->tokens / kPageTokens;
    waiter.device_tokens = std::min(waiter.device_tokens, restore->nearer_tokens);
  }
  return true;
}

bool Admission::follow_leader(Waiter& waiter, const Runs& running, PrefixCache::Hit& hit) {
  const Job& job = *waiter.job;
  const int32_t least = hit.prefix.token_count() + kMinSharedTokens;
  std::shared_ptr<Run> leader;
  int32_t most_shared = 0;
  for (const auto& run : running) {
    if (!run->has_prefill_to_publish()) continue;
    const int32_t shared = shared_tokens(job.reusable_tokens(), run->job().tokens, std::max(least, most_shared));
    // On a tie the younger, which is less likely to have passed the fork.
    if (shared == 0 || run->job().request.cache_salt != job.request.cache_salt) continue;
    leader = run;
    most_shared = shared;
  }
  if (!leader) return false;
  waiter.awaited_tokens = leader->order_prefix(most_shared);
  if (waiter.awaited_tokens < least) {
    // It is too late for the leader to keep the fork, so this job does, and those behind it follow it.
    hit.fork_tokens = std::max(hit.fork_tokens, most_shared);
    return false;
  }
  waiter.leader = leader;
  waiter.pages_needed = 0;
  ++waiter.leaders_followed;
  return true;
}

}  // namespace moat

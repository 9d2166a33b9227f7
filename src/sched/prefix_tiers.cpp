#include "sched/prefix_tiers.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"

namespace moat {
namespace {

// Writes in flight hold their RAM, whereas those that wait give it up when it is needed.
constexpr int64_t kMostWritesInFlight = 8;
constexpr size_t kMostUnwritten = 4096;
// A long prefix is not read for the sake of a little more than the device has.
constexpr int32_t kCheapReadPages = 64;
constexpr int32_t kMostReadsForEachPageGained = 8;

Tier source_of(Route route) {
  return route == Route::kDeviceToRam ? Tier::kDevice : route == Route::kDiskToRam ? Tier::kDisk : Tier::kRam;
}

Tier target_of(Route route) {
  return route == Route::kRamToDevice ? Tier::kDevice : route == Route::kRamToDisk ? Tier::kDisk : Tier::kRam;
}

// The ids from 0 to `last`, of a pool that nobody has used.
template <typename Take>
std::vector<Lease> take_ids_up_to(int32_t last, Take take) {
  std::vector<Lease> leases(last + 1);
  std::ranges::generate(leases, take);
  return leases;
}

// From the last, so that the pool hands out low ids first.
void release(std::vector<Lease>& leases) {
  while (!leases.empty()) leases.pop_back();
}

}  // namespace

PrefixTiers::PrefixTiers(const TierConfig& config, PrefixCache& device)
    : config_(config),
      device_(device),
      ram_(config.ram.pages, config.ram.states),
      disk_(config.disk.pages, config.disk.states) {}

void PrefixTiers::adopt(const StoredPrefixes& stored) {
  if (stored.pages.empty()) return;
  const int32_t last_page = std::ranges::max(stored.pages, {}, &StoredPrefixes::Page::id).id;
  const int32_t last_state =
      stored.states.empty() ? kNone : std::ranges::max(stored.states, {}, &StoredPrefixes::State::id).id;
  ensure(last_page < config_.disk.pages && last_state < config_.disk.states, "the disk lists more than it may hold");
  std::vector<Lease> pages = take_ids_up_to(last_page, [&] { return disk_.take_page(); });
  std::vector<Lease> states = take_ids_up_to(last_state, [&] { return disk_.take_state(); });

  std::vector<PrefixCache::Prefix> prefixes;
  prefixes.reserve(stored.pages.size());
  for (const StoredPrefixes::Page& page : stored.pages) {
    const std::string salt(reinterpret_cast<const char*>(page.salt.data()), page.salt.size());
    prefixes.push_back(page.parent == kNone ? disk_.find(salt, {}).prefix : prefixes[page.parent].copy());
    disk_.extend(prefixes.back(), page.tokens, pages[page.id]);
  }
  for (const auto& [id, page] : stored.states) {
    disk_.add_snapshot(prefixes[page], prefixes[page].token_count(), states[id], /*provisional=*/false);
  }
  release(pages);
  release(states);

  // The order of letting go is the order of eviction.
  std::vector<size_t> by_age(prefixes.size());
  std::iota(by_age.begin(), by_age.end(), 0);
  std::ranges::sort(by_age, {}, [&](size_t i) { return stored.pages[i].written_at; });
  for (const size_t i : by_age) prefixes[i] = {};
}

void PrefixTiers::save(const std::string& salt, std::span<const TokenId> tokens) {
  if (config_.ram.pages == 0 || is_flushing_) return;
  PrefixCache::Hit hit = device_.find(salt, tokens);
  if (hit.prefix.page_count() == 0) return;
  enqueue({salt, std::move(hit)}, unsaved_);
  launch_saves();
}

std::optional<PrefixTiers::Restore> PrefixTiers::restore(const std::string& salt, std::span<const TokenId> tokens,
                                                         Tier lowest, PrefixCache::Hit& hit) {
  if (config_.ram.pages == 0 || is_flushing_) return std::nullopt;
  PrefixCache::Hit in_ram = ram_.find(salt, tokens);
  PrefixCache::Hit on_disk = disk_.find(salt, tokens);
  hit.fork_tokens = std::max({hit.fork_tokens, in_ram.fork_tokens, on_disk.fork_tokens});
  const int32_t device_tokens = hit.prefix.token_count();
  const int32_t nearer_tokens = std::max(device_tokens, in_ram.prefix.token_count());
  if (lowest == Tier::kDisk && on_disk.prefix.token_count() > nearer_tokens) {
    if (auto restore = bring_up(Route::kDiskToRam, {salt, std::move(on_disk)}, nearer_tokens)) return restore;
  }
  if (nearer_tokens == device_tokens) return std::nullopt;
  return bring_up(Route::kRamToDevice, {salt, std::move(in_ram)}, device_tokens);
}

std::optional<PrefixTiers::Restore> PrefixTiers::bring_up(Route route, Source source, int32_t nearer_tokens) {
  const int32_t tokens = source.hit.prefix.token_count();
  Move move = prepare(route, std::move(source));
  const int32_t gained_pages = (tokens - nearer_tokens) / kPageTokens;
  if (move.parts() > std::max(kCheapReadPages, kMostReadsForEachPageGained * gained_pages)) return std::nullopt;
  std::shared_ptr<Move> awaited = twin_of(move);
  if (!awaited && take_room(move)) awaited = launch(std::move(move));
  if (!awaited) return std::nullopt;
  return Restore{awaited, source_of(route), nearer_tokens, tokens};
}

bool PrefixTiers::try_flush() {
  unsaved_.clear();
  unwritten_.clear();
  if (!is_busy() && config_.disk.pages > 0 && !std::exchange(has_ordered_erasing_, true)) launch({});
  is_flushing_ = is_busy();
  if (is_flushing_) return false;
  ram_.flush();
  disk_.flush();
  has_ordered_erasing_ = false;
  return true;
}

void PrefixTiers::complete(const TransferResult& result) {
  auto entry = moves_.extract(result.id);
  ensure(!entry.empty(), "transfer {} is not in flight", result.id);
  if (Move& move = *entry.mapped(); move.route != Route::kEraseDisk) publish(move, result.parts);
  entry = {};
  launch_saves();
}

void PrefixTiers::publish(Move& move, int32_t parts) {
  const Tier from = source_of(move.route);
  const Tier to = target_of(move.route);
  const int32_t pages = std::min(parts, static_cast<int32_t>(move.pages.size()));
  for (const Lease& page : std::span(move.pages).first(pages)) {
    cache(to).extend(move.target, std::span(move.tokens).subspan(move.target.token_count()).first<kPageTokens>(), page);
  }
  if (parts > pages) cache(to).add_snapshot(move.target, move.target.token_count(), move.state, /*provisional=*/false);
  release(move.pages);

  TierStats& lower = totals_[static_cast<size_t>(std::max(from, to))];
  (to < from ? lower.read_bytes : lower.written_bytes) += bytes_of(pages, parts - pages);
  if (parts < move.parts()) {
    ++lower.failures;
    if (from == Tier::kDisk) disk_.disown(move.source.hit.prefix, move.target.page_count());
  } else if (move.route == Route::kDeviceToRam) {
    offer_to_disk(move.source.salt, move.tokens);
  }
}

void PrefixTiers::enqueue(Source source, std::deque<Source>& queue) {
  const auto same = std::ranges::find_if(queue, [&](const Source& old) { return old.hit.prefix == source.hit.prefix; });
  if (same != queue.end()) {
    source.twin = same->twin;
    queue.erase(same);
  }
  queue.push_back(std::move(source));
}

void PrefixTiers::offer_to_disk(const std::string& salt, std::span<const TokenId> tokens) {
  if (config_.disk.pages == 0 || is_flushing_) return;
  if (unwritten_.size() >= kMostUnwritten) unwritten_.pop_front();
  enqueue({salt, ram_.find(salt, tokens)}, unwritten_);
}

std::optional<PrefixTiers::Source> PrefixTiers::send_down(Route route, Source source) {
  if (!source.twin.expired()) return source;
  Move move = prepare(route, std::move(source));
  if (move.parts() == 0) {
    if (route == Route::kDeviceToRam) offer_to_disk(move.source.salt, move.tokens);
    return std::nullopt;
  }
  move.source.twin = twin_of(move);
  if (!move.source.twin.expired()) return std::move(move.source);
  if (take_room(move)) launch(std::move(move));
  return std::nullopt;
}

void PrefixTiers::launch_saves() {
  for (Source& source : std::exchange(unsaved_, {})) {
    if (auto waiting = send_down(Route::kDeviceToRam, std::move(source))) unsaved_.push_back(std::move(*waiting));
  }
  launch_writes();
}

// Newest first: if the disk cannot keep up, or the server stops, those are the ones to have.
void PrefixTiers::launch_writes() {
  std::deque<Source> deferred;
  for (; !unwritten_.empty() && count_in_flight(Route::kRamToDisk) < kMostWritesInFlight; unwritten_.pop_back()) {
    if (auto waiting = send_down(Route::kRamToDisk, std::move(unwritten_.back())))
      deferred.push_front(std::move(*waiting));
  }
  std::ranges::move(deferred, std::back_inserter(unwritten_));
}

PrefixTiers::Move PrefixTiers::prepare(Route route, Source source) {
  Move move{.route = route, .source = std::move(source)};
  const PrefixCache::Hit& hit = move.source.hit;
  move.tokens = hit.prefix.tokens();
  PrefixCache::Hit held = cache(target_of(route)).match(move.source.salt, move.tokens);
  move.source_pages = hit.prefix.pages();
  move.source_pages.erase(move.source_pages.begin(), move.source_pages.begin() + held.prefix.page_count());
  if (!move.source_pages.empty() || !held.snapshot) move.source_state = hit.snapshot.id();
  move.target = std::move(held.prefix);
  return move;
}

std::shared_ptr<PrefixTiers::Move> PrefixTiers::twin_of(const Move& move) const {
  const auto first_page = [](const Move& of) { return of.source_pages.empty() ? kNone : of.source_pages.front(); };
  for (const auto& [id, other] : moves_) {
    const bool is_alike =
        move.source_pages.empty() ? other->source_state == move.source_state : first_page(*other) == first_page(move);
    if (other->route == move.route && is_alike) return other;
  }
  return nullptr;
}

bool PrefixTiers::take_room(Move& move) {
  const Tier to = target_of(move.route);
  PrefixCache& target = cache(to);
  if (move.source.hit.prefix.page_count() > target.pages().size()) return false;
  for (;; unwritten_.pop_front()) {
    if (move.source_state == kNone || target.has_available_state()) {
      if (auto pages = target.take_pages_like(move.source_pages, config_.stripes)) {
        move.pages = std::move(*pages);
        if (move.source_state != kNone) move.state = target.take_state();
        return true;
      }
    }
    if (to != Tier::kRam || unwritten_.empty()) return false;
  }
}

std::shared_ptr<PrefixTiers::Move> PrefixTiers::launch(Move move) {
  Transfer& transfer = unsent_.emplace_back(Transfer{.id = next_id_++,
                                                     .route = move.route,
                                                     .source_pages = move.source_pages,
                                                     .source_state = move.source_state,
                                                     .target_state = move.state.id()});
  for (const Lease& page : move.pages) transfer.target_pages.push_back(page.id());
  if (move.route == Route::kRamToDisk || move.route == Route::kDiskToRam) {
    std::memcpy(transfer.salt.data(), move.source.salt.data(), transfer.salt.size());
    transfer.tokens = move.tokens;
  }
  return moves_[transfer.id] = std::make_shared<Move>(std::move(move));
}

int64_t PrefixTiers::count_in_flight(Route route) const {
  return std::ranges::count(moves_, route, [](const auto& entry) { return entry.second->route; });
}

int64_t PrefixTiers::bytes_of(int64_t pages, int64_t states) const {
  return pages * config_.page_bytes + states * config_.state_bytes;
}

void PrefixTiers::add_stats(SchedulerStats& stats) const {
  stats.transfers = std::ssize(moves_);
  const std::array<const PrefixCache*, kTiers> caches = {&device_, &ram_, &disk_};
  for (size_t i = 0; i < kTiers; ++i) {
    const Pool& pages = caches[i]->pages();
    const Pool& states = caches[i]->states();
    TierStats& tier = stats.tiers[i];
    tier.capacity_bytes = bytes_of(pages.size(), states.size());
    tier.used_bytes = tier.capacity_bytes - bytes_of(pages.free_count(), states.free_count());
    tier.read_bytes = totals_[i].read_bytes;
    tier.written_bytes = totals_[i].written_bytes;
    tier.failures += totals_[i].failures;
  }
}

}  // namespace moat

#pragma once

#include <deque>
#include <map>
#include <memory>

#include "cache/prefix_cache.h"
#include "sched/config.h"
#include "sched/stats.h"
#include "store/transfer.h"

namespace moat {

// The books of prefixes in RAM and on disk: each tier is one more PrefixCache. A prefix is copied down a tier as soon
// as it is whole, so evicting it later costs nothing, and up a tier when a request wants it. A transfer holds all that
// it names, and its copy is published when every rank has made it. Salts are digests.
class PrefixTiers {
 public:
  // A request's wait for a prefix to come one tier nearer.
  struct Restore {
    std::weak_ptr<const void> transfer;
    Tier from = Tier::kRam;
    int32_t nearer_tokens = 0;  // what the tiers above had already
    int32_t tokens = 0;
  };

  PrefixTiers(const TierConfig& config, PrefixCache& device);

  // Before any other use.
  void adopt(const StoredPrefixes& stored);

  // Keeps the longest prefix of these tokens that the device has whole, or marks it as just used.
  void save(const std::string& salt, std::span<const TokenId> tokens);
  // Absent unless a lower tier has more than the device's `hit` and there is room to bring it up. It also notes in
  // `hit` where the tokens part from prefixes that only lower tiers remember.
  std::optional<Restore> restore(const std::string& salt, std::span<const TokenId> tokens, Tier lowest,
                                 PrefixCache::Hit& hit);
  // Empties RAM and the disk. False until the transfers in flight and then the erasing have ended, and meanwhile
  // it starts no others.
  bool try_flush();

  std::vector<Transfer> take_transfers() { return std::exchange(unsent_, {}); }
  void complete(const TransferResult& result);

  bool is_busy() const { return !moves_.empty(); }
  bool has_in_flight(Route route) const { return count_in_flight(route) > 0; }
  void add_stats(SchedulerStats& stats) const;

 private:
  struct Move;

  // A whole prefix in one tier, held there.
  struct Source {
    std::string salt;
    PrefixCache::Hit hit;
    std::weak_ptr<Move> twin;  // it is not looked at again until that has ended
  };

  struct Move {
    Route route = Route::kEraseDisk;
    Source source;
    std::vector<TokenId> tokens;
    PrefixCache::Prefix target;  // what the other tier has already
    std::vector<int32_t> source_pages;
    int32_t source_state = kNone;
    std::vector<Lease> pages;
    Lease state;

    int32_t parts() const { return static_cast<int32_t>(source_pages.size()) + (source_state == kNone ? 0 : 1); }
  };

  PrefixCache& cache(Tier tier) { return tier == Tier::kDevice ? device_ : tier == Tier::kRam ? ram_ : disk_; }
  int64_t bytes_of(int64_t pages, int64_t states) const;
  int64_t count_in_flight(Route route) const;

  Move prepare(Route route, Source source);
  // One in flight that begins with the same part.
  std::shared_ptr<Move> twin_of(const Move& move) const;
  bool take_room(Move& move);
  std::shared_ptr<Move> launch(Move move);
  std::optional<Restore> bring_up(Route route, Source source, int32_t nearer_tokens);
  static void enqueue(Source source, std::deque<Source>& queue);
  // Returns the source if it must wait for a twin.
  std::optional<Source> send_down(Route route, Source source);
  void offer_to_disk(const std::string& salt, std::span<const TokenId> tokens);
  void launch_saves();
  void launch_writes();
  void publish(Move& move, int32_t parts);

  const TierConfig& config_;
  PrefixCache& device_;
  PrefixCache ram_;
  PrefixCache disk_;
  std::deque<Source> unsaved_;    // on the device, waiting for a twin
  std::deque<Source> unwritten_;  // in RAM, oldest first
  std::map<int64_t, std::shared_ptr<Move>> moves_;
  std::vector<Transfer> unsent_;
  int64_t next_id_ = 0;
  bool is_flushing_ = false;
  bool has_ordered_erasing_ = false;
  std::array<TierStats, kTiers> totals_ = {};
};

}  // namespace moat

#include "engine/prefix_setup.h"

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "ops/reference/host_limits.h"
#include "store/weights_digest.h"

namespace moat {
namespace {

constexpr double kStateShare = 1.0 / 3;
constexpr int64_t kMostItems = 1 << 21;  // the books take about 500 bytes for each
// RAM repeats what the device holds, so by default it is several times as large, within a share of what is free.
constexpr int64_t kRamRatio = 4;
constexpr int64_t kLeastUsualRamBytes = 2 * kGiB;
constexpr double kFreeRamShare = 0.25;
// Whatever the flags say. The tier fills long after the start, when the system would kill the server for it.
constexpr double kMostRamShare = 0.8;
constexpr double kFreeDiskShare = 0.5;

// Every rank's value, in their order.
template <typename T>
std::vector<T> gather(const T& own, Cluster* cluster) {
  if (cluster == nullptr) return {own};
  const std::span<const std::byte> bytes = bytes_of(own);
  std::vector<T> all(cluster->size(), own);
  for (int32_t rank = 0; rank < cluster->size(); ++rank) {
    if (rank != cluster->rank()) cluster->send(rank, {bytes.begin(), bytes.end()});
  }
  for (int32_t rank = 0; rank < cluster->size(); ++rank) {
    if (rank == cluster->rank()) continue;
    const Message message = cluster->receive(rank);
    ensure(message.size() == sizeof(T), "rank {} sent another message; do all ranks run the same binary?", rank);
    std::ranges::copy(message, writable_bytes_of(all[rank]).begin());
  }
  return all;
}

TierSize least_of(TierSize a, TierSize b) { return {std::min(a.pages, b.pages), std::min(a.states, b.states)}; }

// The least room, and the bytes of all the ranks together.
TierConfig agree(const TierConfig& own, Cluster* cluster) {
  TierConfig agreed{.ram = own.ram, .disk = own.disk, .stripes = own.stripes};
  for (const auto& [ram, disk] : gather(std::array{own.ram, own.disk}, cluster)) {
    agreed.ram = least_of(agreed.ram, ram);
    agreed.disk = least_of(agreed.disk, disk);
  }
  for (const auto& [page_bytes, state_bytes] : gather(std::array{own.page_bytes, own.state_bytes}, cluster)) {
    agreed.page_bytes += page_bytes;
    agreed.state_bytes += state_bytes;
  }
  // A tier with no room for states would take pages alone for a whole prefix.
  if (agreed.ram.pages == 0 || (agreed.ram.states > 0 && agreed.disk.states == 0)) agreed.disk = {};
  return agreed;
}

void log_tier(const char* place, const TierConfig& config, TierSize size, const std::string& rest = "") {
  log::info("room {} for {} cached tokens{}, {} in all{}", place, int64_t{size.pages} * kPageTokens,
            size.states > 0 ? fmt::format(" and {} state snapshots", size.states) : "",
            format_bytes(size.pages * config.page_bytes + size.states * config.state_bytes), rest);
}

void warn_of_no_disk(const char* reason) { log::warning("the prefix cache does without the disk: {}", reason); }

}  // namespace

std::optional<int64_t> asked_prefix_ram_bytes(const EngineOptions& options) {
  const PrefixTierOptions& tiers = options.prefix_tiers;
  if (!options.prefix_cache) return 0;
  if (!tiers.ram_bytes) return std::nullopt;
  return *tiers.ram_bytes / (tiers.is_ram_for_all_ranks ? options.tp_size * options.pp_size : 1);
}

int64_t prefix_ram_bytes(const EngineOptions& options, int64_t device_bytes, int64_t free_bytes) {
  const PrefixTierOptions& tiers = options.prefix_tiers;
  if (const auto asked = asked_prefix_ram_bytes(options)) return *asked;
  if (tiers.ram_ratio) return static_cast<int64_t>(*tiers.ram_ratio * static_cast<double>(device_bytes));
  return std::min(std::max(kRamRatio * device_bytes, kLeastUsualRamBytes),
                  static_cast<int64_t>(kFreeRamShare * static_cast<double>(free_bytes)));
}

TierSize size_tier(int64_t bytes, int64_t page_bytes, std::optional<int64_t> state_bytes) {
  const auto count = [](int64_t room, int64_t each) {
    return each == 0 ? kMostItems : std::min(room / each, kMostItems);
  };
  const auto state_room = static_cast<int64_t>(kStateShare * static_cast<double>(bytes));
  const int64_t states = state_bytes ? std::max<int64_t>(count(state_room, *state_bytes), 1) : 0;
  const int64_t room = bytes - states * state_bytes.value_or(0);
  const int64_t pages = room > 0 ? count(room, page_bytes) : 0;
  return pages > 0 ? TierSize{static_cast<int32_t>(pages), static_cast<int32_t>(states)} : TierSize{};
}

PrefixSetup::PrefixSetup(const EngineOptions& options, const Deployment& deployment)
    : options_(options), deployment_(deployment) {
  const std::filesystem::path& folder = options.prefix_tiers.folder;
  require(!folder.empty() || !options.prefix_tiers.disk_bytes, "--prefix-cache-disk-size needs --prefix-cache-dir");
  if (folder.empty()) return;
  require(options.prefix_cache && options.prefix_tiers.ram_bytes != 0,
          "--prefix-cache-dir needs the prefix cache and its tier in RAM, through which prefixes pass; leave out "
          "--disable-radix-cache and any --prefix-cache-ram-size 0");
  std::error_code ignored;
  require(!exists(folder, ignored) || is_directory(folder, ignored), "--prefix-cache-dir {} is not a folder",
          folder.string());
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file sizes is then one more way for the disk to be full
  weights_ = digest_weights();
}

std::optional<Digest> PrefixSetup::digest_weights() const {
  try {
    make_private_folder(options_.prefix_tiers.folder);
    const std::filesystem::path memo = options_.prefix_tiers.folder / "weights.digests";
    const bool has_weights = !options_.dummy_weights && !deployment_.placement.is_rehearsal;
    const Digest draft =
        deployment_.draft ? digest_checkpoint(options_.speculation.draft_path, has_weights, memo) : Digest{};
    return sha256({digest_checkpoint(options_.model_path, has_weights, memo), draft});
  } catch (const InputError& error) {
    warn_of_no_disk(error.what());
    return std::nullopt;
  }
}

std::unique_ptr<PrefixDisk> PrefixSetup::open_disk(const ItemLayout& pages, const ItemLayout& states,
                                                   Cluster* cluster) const {
  const bool is_known = weights_ && digest_weights() == weights_;
  if (weights_ && !is_known) warn_of_no_disk("the weights changed while they loaded");
  // What a rank caches depends on the others' weights too.
  const std::vector<Digest> weights = gather(is_known ? weights_.value() : Digest{}, cluster);
  if (std::ranges::count(weights, Digest{}) > 0) return nullptr;

  const auto& [shard, stage, stripe, is_rehearsal] = deployment_.placement;
  const std::array<int64_t, 10> settings = {static_cast<int64_t>(options_.cache_type),
                                            shard.rank,
                                            shard.count,
                                            stage.rank,
                                            stage.count,
                                            stripe.rank,
                                            stripe.count,
                                            is_rehearsal ? 1 : 0,
                                            pages.mean_bytes(),
                                            states.mean_bytes()};
  try {
    return std::make_unique<PrefixDisk>(
        options_.prefix_tiers.folder / fmt::format("rank-{}", cluster != nullptr ? cluster->rank() : 0),
        sha256({std::as_bytes(std::span(weights)), bytes_of(settings)}), pages, states);
  } catch (const InputError& error) {
    warn_of_no_disk(error.what());
    return nullptr;
  }
}

TierSize PrefixSetup::size_disk(const PrefixDisk& disk, const std::function<TierSize(int64_t)>& sized,
                                int32_t ranks_on_host) const {
  std::error_code error;
  const uintmax_t available = space(options_.prefix_tiers.folder, error).available;
  const int64_t held = disk.pages().stored_bytes() + disk.states().stored_bytes();
  const int64_t room = held + (error ? 0 : static_cast<int64_t>(available / ranks_on_host));
  const std::optional<int64_t>& limit = options_.prefix_tiers.disk_bytes;
  const int64_t wanted = limit.value_or(static_cast<int64_t>(kFreeDiskShare * static_cast<double>(room)));
  if (wanted > room) {
    log::warning("the disk has room for only {} of --prefix-cache-disk-size {}", format_bytes(room),
                 format_bytes(wanted));
  }
  // Only the flag makes it smaller than it is, so that a crowded disk costs no entries.
  const auto keeping = [](int32_t count, const DiskItems& items) {
    return static_cast<int32_t>(std::clamp<int64_t>(items.count(), count, kMostItems));
  };
  const TierSize fitting = sized(std::min(wanted, room));
  const TierSize size{keeping(fitting.pages, disk.pages()), keeping(fitting.states, disk.states())};
  return limit ? least_of(size, sized(*limit)) : size;
}

PrefixSetup::Tiers PrefixSetup::finish(const Rank& rank, Cluster* cluster) const {
  const Arenas& arenas = rank.arenas();
  const Shard stripe = deployment_.placement.stripe;
  const ItemLayout pages(arenas.pages.cache_arrays(), stripe);
  const ItemLayout states(arenas.states.cache_arrays(), {});
  const auto sized = [&](int64_t bytes, int64_t bookkeeping_bytes) {
    const bool has_states = rank.layout().capacity.states > 0;
    return size_tier(bytes, pages.mean_bytes() + bookkeeping_bytes,
                     has_states ? std::optional(states.mean_bytes() + bookkeeping_bytes) : std::nullopt);
  };

  const int32_t ranks_on_host = cluster != nullptr ? cluster->ranks_on_host() : 1;
  const int64_t free_bytes = host_memory().free_bytes / ranks_on_host;
  const int64_t ram_bytes = prefix_ram_bytes(options_, arenas.pages.bytes() + arenas.states.bytes(), free_bytes);
  const auto most_bytes = static_cast<int64_t>(kMostRamShare * static_cast<double>(free_bytes));
  if (ram_bytes > most_bytes) {
    log::warning("the prefix cache gets {} of RAM instead of {}, as only {} is free", format_bytes(most_bytes),
                 format_bytes(ram_bytes), format_bytes(free_bytes));
  }
  std::unique_ptr<PrefixDisk> disk = open_disk(pages, states, cluster);
  const auto sized_on_disk = [&](int64_t bytes) { return sized(bytes, DiskItems::kRecordBytes); };
  const TierConfig own{.ram = sized(std::min(ram_bytes, most_bytes), 0),
                       .disk = disk ? size_disk(*disk, sized_on_disk, ranks_on_host) : TierSize{},
                       .stripes = stripe.count,
                       .page_bytes = pages.mean_bytes(),
                       .state_bytes = states.mean_bytes()};
  Tiers tiers{.config = agree(own, cluster)};
  const TierConfig& config = tiers.config;
  const bool leads = cluster == nullptr || cluster->rank() == 0;
  if (config.ram.pages == 0) {
    if (leads && ram_bytes > 0) log::warning("the prefix cache stays on the device: a rank's RAM holds no prefix");
    return tiers;
  }

  if (leads) log_tier("in RAM", config, config.ram);
  if (disk && config.disk.pages == 0) {
    if (leads) warn_of_no_disk("a rank has no room there, or cannot use it");
    disk.reset();
  }
  if (disk) {
    try {
      disk->pages().cut_to(config.disk.pages);
      disk->states().cut_to(config.disk.states);
      if (leads) tiers.stored = disk->list();
    } catch (const InputError& error) {
      log::warning("the prefix cache cannot use what the disk holds: {}", error.what());
    }
    if (leads) {
      log_tier("on disk", config, config.disk,
               fmt::format("; {} tokens are there", tiers.stored.pages.size() * kPageTokens));
    }
  }
  tiers.store = std::make_unique<PrefixStore>(rank.device(), RamItems(pages, config.ram.pages, rank.device()),
                                              RamItems(states, config.ram.states, rank.device()), std::move(disk));
  return tiers;
}

}  // namespace moat

#include "flags/flag.h"

namespace moat {

std::vector<Flag> prefix_tier_flags(PrefixTierOptions& tiers) {
  constexpr double kMostGigabytes = 1e6;
  constexpr double kMostRatio = 1e6;
  const auto set_ram = [&tiers](double bytes, bool is_for_all_ranks) {
    tiers.ram_bytes = static_cast<int64_t>(bytes);
    tiers.is_ram_for_all_ranks = is_for_all_ranks;
  };
  // Of the sizes in RAM, a later one in this list wins.
  return {
      {"--hicache-ratio", "RATIO", "Each rank's RAM for prefixes, as a multiple of its cache on the device",
       [&](const FlagValue& value) { tiers.ram_ratio = value.number(0, kMostRatio); }},
      {"--hicache-size", "GB", "The same in gigabytes, unless it is 0",
       [=](const FlagValue& value) {
         if (const double size = value.number(0, kMostGigabytes); size > 0) set_ram(size * 1e9, false);
       }},
      {"--kv-offloading-size", "GIB", "The same in GiB, for all the ranks together",
       [=](const FlagValue& value) { set_ram(value.number(0, kMostGigabytes) * kGiB, true); }},
      {"--prefix-cache-ram-size", "SIZE", "The same with a unit, as in 40GiB, for each rank; 0 for none",
       [=](const FlagValue& value) { set_ram(static_cast<double>(value.bytes()), false); }},
      {"--prefix-cache-dir", "DIR", "Keep prefixes on disk too, from one start to the next",
       [&](const FlagValue& value) {
         if (value.text().empty()) value.expect("a folder");
         tiers.folder = value.text();
       }},
      {"--prefix-cache-disk-size", "SIZE", "Each rank's room there; its share of half the free space by default",
       [&](const FlagValue& value) { tiers.disk_bytes = value.bytes(); }},
  };
}

}  // namespace moat

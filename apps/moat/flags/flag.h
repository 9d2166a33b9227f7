#pragma once

#include <functional>
#include <vector>

#include "flags/command_line.h"
#include "flags/values.h"

namespace moat {

// One of moat's own flags, declared once for parsing and for help.
struct Flag {
  const char* name;
  const char* value_name;  // null for a switch, which is applied unless it is given as =false
  const char* help;
  std::function<void(const FlagValue&)> apply;  // flags are applied in the order of their list
  bool repeats = false;                         // every use is applied, and not just the last
  bool takes_several = false;                   // values after one use, each of which is applied
};

// The flags of each group write to `line`, which must outlive them.
std::vector<Flag> model_flags(CommandLine& line);
std::vector<Flag> hub_flags(HubOptions& hub);
std::vector<Flag> device_flags(CommandLine& line);
std::vector<Flag> rank_flags(CommandLine& line);
std::vector<Flag> memory_flags(CommandLine& line);
std::vector<Flag> prefix_tier_flags(PrefixTierOptions& tiers);
std::vector<Flag> speculation_flags(CommandLine& line);
std::vector<Flag> serve_flags(CommandLine& line);
std::vector<Flag> guard_flags(CommandLine& line);
std::vector<Flag> run_flags(CommandLine& line);

// Throws an InputError if the speculation flags contradict each other.
void check_speculation(CommandLine& line);

}  // namespace moat

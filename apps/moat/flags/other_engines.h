#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// The common flags of SGLang and vLLM, so that a launch line needs only its program's name changed.
namespace moat {

struct OtherFlag {
  enum class Treatment { kRenamed, kNegated, kAlreadySo, kIgnored, kRefused };

  std::string_view spellings;  // with spaces between
  bool takes_value = false;
  Treatment treatment = Treatment::kRefused;
  std::string_view detail;          // moat's spelling, the reason to ignore it, or what to write instead
  std::string_view neutral_values;  // with spaces between; these ask for what moat does anyway
};

std::span<const OtherFlag> other_engines_flags();

// Returns the arguments in moat's own spellings, and adds a warning for each that is ignored. Throws an InputError for
// one that is refused.
std::vector<std::string> translate_flags(const std::vector<std::string>& arguments, std::vector<std::string>& warnings);

}  // namespace moat

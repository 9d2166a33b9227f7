#pragma once

#include <optional>
#include <string>
#include <string_view>

// A string's keywords as regular expressions that match the whole of it, in printable ASCII and with no slash.
namespace moat {

std::string regex_of_pattern(std::string_view pattern);
// Absent for a format that is only a note.
std::optional<std::string> regex_of_format(std::string_view format);

// Past this, XGrammar tries most of the vocabulary anew for every mask.
inline constexpr int64_t kMaxRegexRepeats = 128;

// How many character classes other than \d the regex has once its counted repeats are written out: the measure of its
// time to compile. Absent if a count is over kMaxRegexRepeats.
std::optional<int64_t> unrolled_classes(std::string_view regex);

}  // namespace moat

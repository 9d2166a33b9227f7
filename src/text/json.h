#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace moat {

inline constexpr int kMaxJsonDepth = 128;

// Parses JSON from a user. Throws an InputError, whose message is valid UTF-8, if it is malformed or nested deeper
// than kMaxJsonDepth, so code that recurses over the result is safe. An integer too large for 64 bits is kept as a
// binary value that holds its digits: is_number() is false for it.
nlohmann::json parse_json(std::string_view text);

// Whether `text` is one JSON value, of any depth.
bool is_valid_json(std::string_view text);

// The text that a JSON string, quotes included, stands for. Absent if it is malformed.
std::optional<std::string> unquote_json(std::string_view quoted);

// As Python's json.dumps prints it with sorted keys, no spaces and no ASCII escapes.
std::string canonical_json(const nlohmann::json& value);

// As Python prints it.
std::string python_float(double value);

// Appends what goes between the quotes of a JSON string.
void append_json_escaped(std::string_view text, std::string& out);
// With the quotes. `text` is valid UTF-8.
std::string json_string(std::string_view text);

}  // namespace moat

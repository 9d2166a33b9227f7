#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moat {

struct CallArgument {
  std::string key;
  std::string_view type;  // string, number, boolean, null, object or array
  std::string value;      // a string's decoded text, or any other value's source text
};

// The members of a JSON object in their order, duplicates included. Absent if `text` does not start with an object.
// As in Moonshot's encoder, strings may hold raw control characters, and text after the object is ignored.
std::optional<std::vector<CallArgument>> split_call_arguments(std::string_view text);

// The `value` of the object's last member of that name. Empty if there is none.
std::string json_member_text(std::string_view text, std::string_view key);

// The source text of each item of a valid JSON array. Empty for any other text.
std::vector<std::string_view> split_json_array(std::string_view text);

}  // namespace moat

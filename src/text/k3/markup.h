#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/types.h"

// K3 marks up a chat with tags. A tag is the OPEN or CLOSE token, a name, any attributes, and the SEP token.
namespace moat::k3 {

struct Markers {
  TokenId open;
  TokenId close;
  TokenId separator;
  TokenId end_of_message;
};

inline constexpr std::string_view kSeparatorSpelling = "<|sep|>";

enum class Channel { kThink, kResponse, kTools };

enum class TagName { kUnknown, kMessage, kThink, kResponse, kTools, kCall, kArgument };

// A tag as the model wrote it, with the attributes that a reply can have.
struct Tag {
  TagName name = TagName::kUnknown;
  std::optional<std::string> tool;
  std::optional<std::string> key;
  std::optional<std::string> type;
  std::string_view rest;  // what follows the name and the whole attributes
};

// Reads the longest tag that `text` starts with.
Tag read_tag(std::string_view text);

std::string escape_attribute(std::string_view value);

}  // namespace moat::k3

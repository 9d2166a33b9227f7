#include "server/json_writing.h"

#include <fmt/core.h>

namespace moat {

std::string json_list(std::span<const TokenId> ids) {
  std::string list = "[";
  for (const TokenId id : ids) {
    if (list.size() > 1) list += ',';
    list += std::to_string(id);
  }
  return list += ']';
}

std::string json_logprob(float logprob) {
  constexpr float kImpossible = -9999;
  // The # keeps a decimal point, so that typed clients read a float.
  return fmt::format("{:#}", logprob > kImpossible ? logprob : kImpossible);
}

void append_item(std::string& items, std::string_view item) {
  if (!items.empty()) items += ',';
  items += item;
}

}  // namespace moat

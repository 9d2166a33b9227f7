#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace moat::jinja {

// Keeps the order of each object's keys. All its text counts as the request's. Absent if `text` is malformed, or nested
// deeper than kMaxJsonDepth.
std::optional<Value> from_json(std::string_view text);

}  // namespace moat::jinja

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "base/log.h"

// Logging for programs to read.
namespace moat::log {

// kJson writes each line as one object, with "time", "level", "message" and any fields.
enum class Format { kText, kJson };

struct Field {
  std::string_view name;
  std::variant<std::string_view, int64_t, double> value;  // a double is rounded to millionths
};

void set_format(Format format);
void write_event(Level level, std::string_view message, std::span<const Field> fields);

}  // namespace moat::log

#include "base/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/log_events.h"

namespace moat::log {
namespace {

spdlog::level::level_enum to_spdlog(Level level) {
  switch (level) {
    case Level::kDebug:
      return spdlog::level::debug;
    case Level::kInfo:
      return spdlog::level::info;
    case Level::kWarning:
      return spdlog::level::warn;
    case Level::kError:
      break;
  }
  return spdlog::level::err;
}

// Bytes that are not UTF-8 become U+FFFD.
std::string to_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string describe(const Field& field, Format format) {
  if (const auto* count = std::get_if<int64_t>(&field.value)) return std::to_string(*count);
  if (const auto* number = std::get_if<double>(&field.value)) return fmt::format("{:.6f}", *number);
  const auto text = std::get<std::string_view>(field.value);
  const bool is_word = std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~' && c != '"'; });
  return format == Format::kText && is_word ? std::string(text) : to_json(text);
}

class Log {
 public:
  Log() { set_format(Format::kText); }

  void set_level(Level level) { logger_.set_level(to_spdlog(level)); }

  void set_format(Format format) {
    const std::lock_guard lock(mutex_);
    format_ = format;
    if (format == Format::kText) {
      logger_.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
    } else {
      logger_.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})", spdlog::pattern_time_type::utc);
    }
  }

  void write(Level level, std::string_view message, std::span<const Field> fields) {
    if (!logger_.should_log(to_spdlog(level))) return;
    const std::lock_guard lock(mutex_);
    if (!has_room()) {
      ++dropped_lines_;
      return;
    }
    if (const int64_t dropped = std::exchange(dropped_lines_, 0); dropped > 0) {
      emit(Level::kWarning, fmt::format("Dropped {} lines while nothing read the log", dropped), {});
    }
    emit(level, message, fields);
  }

 private:
  // A pipe that nobody reads must not stop the server. Only the first line that meets one waits.
  bool has_room() const {
    constexpr int kPatienceMilliseconds = 1000;
    pollfd output{.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&output, 1, dropped_lines_ > 0 ? 0 : kPatienceMilliseconds) != 0;
  }

  void emit(Level level, std::string_view message, std::span<const Field> fields) {
    const bool is_json = format_ == Format::kJson;
    std::string line = is_json ? "\"message\":" + to_json(message) : std::string(message);
    for (const Field& field : fields) {
      line += is_json ? fmt::format(",\"{}\":", field.name) : fmt::format(" {}=", field.name);
      line += describe(field, format_);
    }
    logger_.log(to_spdlog(level), spdlog::string_view_t(line.data(), line.size()));
  }

  std::mutex mutex_;
  spdlog::logger logger_{"moat", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  Format format_ = Format::kText;
  int64_t dropped_lines_ = 0;
};

Log& the_log() {
  static Log instance;
  return instance;
}

}  // namespace

void set_level(Level level) { the_log().set_level(level); }

void set_format(Format format) { the_log().set_format(format); }

void write(Level level, std::string_view message) { the_log().write(level, message, {}); }

void write_event(Level level, std::string_view message, std::span<const Field> fields) {
  the_log().write(level, message, fields);
}

}  // namespace moat::log

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "server/metrics.h"
#include "server/reply_sink.h"

namespace moat {

struct RequestLabel {
  std::string id;
  std::string client_id;   // from X-Request-Id; may be empty
  std::string_view route;  // from the table, so never a client's text; empty if none matched
};

// What became of one request. It is logged and counted when its last holder lets go, so every request gets one line,
// however it ends. It has no room for a prompt, a key or an error's message, which may quote either.
struct RequestRecord {
  using Clock = std::chrono::steady_clock;
  static constexpr int kClientLeft = 499;  // as nginx has it

  RequestRecord() = default;
  RequestRecord(const RequestRecord&) = delete;
  RequestRecord& operator=(const RequestRecord&) = delete;
  ~RequestRecord();

  double age_seconds() const { return std::chrono::duration<double>(Clock::now() - arrival).count(); }
  void set_error(const ApiError& error) {
    status = error.status();
    code = error.code();
  }

  RequestLabel label;
  Clock::time_point arrival = Clock::now();
  bool is_poll = false;              // logged only when debugging, unless it is refused
  std::shared_ptr<Metrics> metrics;  // null while the model loads

  int status = kClientLeft;
  std::string_view code;
  std::optional<Usage> usage;
  std::optional<double> first_token_seconds;
};

}  // namespace moat

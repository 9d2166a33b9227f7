#include "server/request_record.h"

#include "base/log_events.h"

namespace moat {

RequestRecord::~RequestRecord() {
  if (metrics) metrics->observe_status(status);
  std::vector<log::Field> fields = {{"id", label.id}};
  if (!label.client_id.empty()) fields.push_back({"client_id", label.client_id});
  if (!label.route.empty()) fields.push_back({"route", label.route});
  fields.push_back({"status", int64_t{status}});
  if (!code.empty()) fields.push_back({"code", code});
  if (usage) {
    fields.push_back({"prompt_tokens", usage->prompt_tokens});
    fields.push_back({"cached_tokens", usage->cached_tokens});
    fields.push_back({"completion_tokens", usage->completion_tokens});
  }
  if (first_token_seconds) fields.push_back({"first_token_seconds", *first_token_seconds});
  fields.push_back({"seconds", age_seconds()});
  const bool is_routine = is_poll && (status == 200 || status == 503);
  log::write_event(status == 500 ? log::Level::kError
                   : is_routine  ? log::Level::kDebug
                                 : log::Level::kInfo,
                   "Request", fields);
}

}  // namespace moat

#include "text/reply.h"

#include <fmt/core.h>

#include <random>

namespace moat {

void append_event(ReplyEvent event, std::vector<ReplyEvent>& events) {
  const bool is_text = event.kind != ReplyEvent::Kind::kCallStart && event.kind != ReplyEvent::Kind::kCallEnd;
  if (is_text && event.text.empty()) return;
  if (is_text && !events.empty() && events.back().kind == event.kind) {
    events.back().text += event.text;
  } else {
    events.push_back(std::move(event));
  }
}

void Reply::add(const ReplyEvent& event) {
  switch (event.kind) {
    case ReplyEvent::Kind::kReasoning:
      reasoning += event.text;
      break;
    case ReplyEvent::Kind::kContent:
      content += event.text;
      break;
    case ReplyEvent::Kind::kCallStart:
      tool_calls.push_back({.id = event.call_id, .name = event.text});
      break;
    case ReplyEvent::Kind::kCallArguments:
      tool_calls.at(event.call_index).arguments += event.text;
      break;
    case ReplyEvent::Kind::kCallEnd:
      ++completed_calls;
      break;
  }
}

std::string new_call_id() {
  std::random_device random;
  return fmt::format("call_{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace moat

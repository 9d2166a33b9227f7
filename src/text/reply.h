#pragma once

#include <string>
#include <vector>

#include "base/types.h"
#include "text/conversation.h"

namespace moat {

// A piece of a reply. Calls come one after another: a start, the argument text in pieces, then an end.
struct ReplyEvent {
  enum class Kind { kReasoning, kContent, kCallStart, kCallArguments, kCallEnd };

  Kind kind = Kind::kContent;
  std::string text;        // valid UTF-8; the tool's name for kCallStart, and empty for kCallEnd
  int32_t call_index = 0;  // from 0
  std::string call_id;     // for kCallStart; unique across requests
};

// Text joins the last event if that is of its kind, and empty text adds nothing.
void append_event(ReplyEvent event, std::vector<ReplyEvent>& events);

// Reads one reply, streamed or whole, as its tokens arrive. No sequence of ids throws, and no marker reaches an event.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // Appends what the token completes. Stop tokens may be pushed or left out.
  virtual void push(TokenId token, std::vector<ReplyEvent>& events) = 0;

  // Appends the text that was held back. A call that was cut off gets no kCallEnd, and its arguments stay unfinished.
  virtual void finish(std::vector<ReplyEvent>& events) = 0;
};

// The sum of a reply's events.
struct Reply {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> tool_calls;
  int32_t completed_calls = 0;  // if any, and the token limit was not reached, the finish reason is tool_calls

  void add(const ReplyEvent& event);
};

// 96 random bits, since clients key results by id across turns and servers.
std::string new_call_id();

}  // namespace moat

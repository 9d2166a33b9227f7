#pragma once

#include <iosfwd>

#include "server/job_runner.h"

namespace moat {

struct TerminalOptions {
  Job sampling;  // the settings of every turn; it has no prompt
  Conversation opening;
  bool has_colour = false;  // on the stream of notes
};

// A conversation in a terminal. Answers go to one stream; reasoning and speed go to another, so a pipe gets only
// answers.
class TerminalChat {
 public:
  // The model and the streams must outlive it.
  TerminalChat(const ServedModel& model, TerminalOptions options, std::ostream& answers, std::ostream& notes);

  // Each returns when the reply has been printed, or throws an InputError and leaves the history as it was.
  void ask(const std::string& question);
  // Continues plain text, outside the conversation.
  void complete(const std::string& text);

 private:
  Reply run(Job job);

  const ServedModel& model_;
  TerminalOptions options_;
  std::ostream& answers_;
  std::ostream& notes_;
  Conversation history_;
  Metrics metrics_{""};
  JobRunner runner_{model_, metrics_};
};

}  // namespace moat

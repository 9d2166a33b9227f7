#pragma once

#include <set>
#include <string>

#include "server/conversation_parts.h"

namespace moat::anthropic {

// A request's tools. One with `defer_loading` stays out of the prompt until the history refers to it.
class Tools {
 public:
  Tools(const JsonField& field, const JsonSource& source);

  // Those that are not deferred.
  const ToolsJson& first_json() const { return first_json_; }
  // Appends the tool to `loaded`, unless the prompt has it already.
  void load(const JsonField& name, ToolsJson& loaded);
  const std::string& require_loaded(const JsonField& name) const;

 private:
  ToolSet all_;
  std::set<std::string> deferred_;
  ToolsJson first_json_;
};

// Fills in the messages and the tools.
Conversation read_messages(const JsonField& system, const JsonField& messages, const JsonSource& source, Tools& tools);

}  // namespace moat::anthropic

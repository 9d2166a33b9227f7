#pragma once

#include <optional>

#include "text/jinja/template.h"
#include "text/templated/chat_format.h"

namespace moat::templated {

// Writes a conversation as text, through the model's template.
class PromptWriter {
 public:
  explicit PromptWriter(const ChatSettings& settings);

  // Throws an InputError that starts with the request's field.
  SourcedText write(const Conversation& conversation, const jinja::List& tools) const;

  bool template_takes_tools() const { return template_for(true).mentions("tools"); }
  bool template_switches_thinking() const { return chat_.mentions("enable_thinking"); }

 private:
  const jinja::Template& template_for(bool has_tools) const { return has_tools && tool_use_ ? *tool_use_ : chat_; }
  jinja::Dict variables_for(const Conversation& conversation, const jinja::List& tools) const;

  jinja::Template chat_;
  std::optional<jinja::Template> tool_use_;
  jinja::Dict special_tokens_;
};

// Whether the prompt's last word is the template's, and is `marker`.
bool ends_with_marker(const SourcedText& prompt, std::string_view marker);

}  // namespace moat::templated

#include "text/templated/prompt_writer.h"

#include "base/error.h"
#include "text/jinja/json.h"
#include "text/templated/dialect.h"
#include "text/templated/variables.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace moat::templated {
namespace {

using jinja::Value;

void cut_at_cursor(SourcedText& prompt) {
  const size_t cursor = prompt.find(Source::kCursor);
  require(cursor < prompt.size(), "messages end with text to continue, which the model's chat template leaves out");
  const bool is_trimmed = prompt.find_not(Source::kCursor, cursor) < cursor + kCursor.size();
  const std::string_view before = std::string_view(prompt.bytes()).substr(0, cursor);
  prompt.truncate(is_trimmed ? size_before_trailing(before, is_python_space) : cursor);
}

}  // namespace

PromptWriter::PromptWriter(const ChatSettings& settings) : chat_(settings.chat_template) {
  if (!settings.tool_template.empty()) tool_use_.emplace(settings.tool_template);
  for (const auto& [name, spelling] : settings.special_tokens) {
    special_tokens_.set(name, Value::string(spelling, Source::kTemplate));
  }
}

jinja::Dict PromptWriter::variables_for(const Conversation& conversation, const jinja::List& tools) const {
  jinja::Dict variables = special_tokens_;
  variables.set("messages", Value(template_takes_tools() ? native_messages(conversation)
                                                         : messages_with_tools_as_text(conversation, tools)));
  variables.set("tools", tools.empty() ? Value::none() : Value(tools));
  variables.set("add_generation_prompt", Value::boolean(!continues_text(conversation)));
  if (conversation.states_thinking || conversation.thinking != ThinkingEffort::kMax) {
    variables.set("enable_thinking", Value::boolean(conversation.thinking != ThinkingEffort::kOff));
  }
  for (const auto& [name, json] : conversation.template_arguments) {
    const std::optional<Value> value = jinja::from_json(json);
    require(value && variables.find(name) == nullptr, "chat_template_kwargs cannot set {}", quoted_excerpt(name));
    require(template_for(!tools.empty()).mentions(name),
            "chat_template_kwargs does not support {}, which the model's chat template never reads",
            quoted_excerpt(name));
    variables.set(Value::string(name), *value);
  }
  if (variables.find("documents") == nullptr) variables.set("documents", Value::none());
  return variables;
}

SourcedText PromptWriter::write(const Conversation& conversation, const jinja::List& tools) const {
  const jinja::Dict variables = variables_for(conversation, tools);
  SourcedText prompt;
  try {
    prompt = template_for(!tools.empty()).render(variables);
  } catch (const InputError& error) {
    throw InputError("messages cannot be written by the model's chat template: {}", error.what());
  }
  if (continues_text(conversation)) cut_at_cursor(prompt);
  // Some templates open the reasoning whatever they are told.
  const Dialect dialect;
  if (conversation.thinking == ThinkingEffort::kOff && ends_with_marker(prompt, dialect.open_reasoning.spelling)) {
    prompt.append(fmt::format("\n{}\n\n", dialect.close_reasoning.spelling), Source::kTemplate);
  }
  return prompt;
}

bool ends_with_marker(const SourcedText& prompt, std::string_view marker) {
  const size_t end = size_before_trailing(prompt.bytes(), is_python_space);
  return std::string_view(prompt.bytes()).substr(0, end).ends_with(marker) &&
         prompt.find_not(Source::kTemplate, end - marker.size()) >= end;
}

}  // namespace moat::templated

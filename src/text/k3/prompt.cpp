#include "text/k3/prompt.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/error.h"
#include "text/call_arguments.h"
#include "text/k3/notes.h"

namespace moat::k3 {
namespace {

using Attributes = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// The only place where control ids enter a prompt. Each text is encoded alone: joining neighbours changes the ids.
class MarkupWriter {
 public:
  MarkupWriter(const Tokenizer& tokenizer, const Markers& markers) : tokenizer_(tokenizer), markers_(markers) {}

  void text(std::string_view text) { tokenizer_.append_encoded(text, ids_); }

  void open(std::string_view tag, Attributes attributes = {}) { write_tag(markers_.open, tag, attributes); }
  void close(std::string_view tag) { write_tag(markers_.close, tag, {}); }

  void element(std::string_view tag, Attributes attributes, std::string_view body) {
    open(tag, attributes);
    text(body);
    close(tag);
  }

  void close_message() {
    close("message");
    ids_.push_back(markers_.end_of_message);
  }

  std::vector<TokenId> take() { return std::move(ids_); }

 private:
  void write_tag(TokenId marker, std::string_view tag, Attributes attributes) {
    ids_.push_back(marker);
    text(tag);
    for (const auto& [key, value] : attributes) {
      text(std::string(" ").append(key));
      text("=\"");
      text(escape_attribute(value));
      text("\"");
    }
    ids_.push_back(markers_.separator);
  }

  const Tokenizer& tokenizer_;
  Markers markers_;
  std::vector<TokenId> ids_;
};

std::string_view name_of(ThinkingEffort effort) {
  return effort == ThinkingEffort::kLow ? "low" : effort == ThinkingEffort::kHigh ? "high" : "max";
}

class Renderer {
 public:
  Renderer(const Tokenizer& tokenizer, const Markers& markers, const Conversation& conversation)
      : out_(tokenizer, markers), conversation_(conversation), thinks_(conversation.thinking != ThinkingEffort::kOff) {}

  std::vector<TokenId> render() {
    const Conversation& chat = conversation_;
    if (!chat.tools_json.empty()) note("tool-declare", fmt::format(kDeclareToolsNote, chat.tools_json));
    if (thinks_) note("thinking-effort", fmt::format(kEffortNote, name_of(chat.thinking)));
    history(std::span(chat.messages).first(chat.messages.size() - (chat.continues_last_message ? 1 : 0)));
    if (chat.tool_choice == ToolChoice::kRequired) note("tool-choice", kToolsRequiredNote);
    if (chat.tool_choice == ToolChoice::kNone) note("tool-choice", kNoToolsNote);
    if (chat.response_format == ResponseFormat::kJsonObject) note("response-format", kJsonObjectNote);
    if (chat.response_format == ResponseFormat::kJsonSchema) {
      note("response-format", fmt::format(kJsonSchemaNote, chat.response_schema_json));
    }
    open_reply(chat.continues_last_message ? chat.messages.back() : ChatMessage{});
    return out_.take();
  }

 private:
  void note(std::string_view type, std::string_view text) {
    out_.open("message", {{"role", "system"}, {"type", type}});
    out_.text(text);
    out_.close_message();
  }

  void open_message(std::string_view role, const ChatMessage& message) {
    if (message.name.empty()) return out_.open("message", {{"role", role}});
    out_.open("message", {{"role", role}, {"name", message.name}});
  }

  void content(const ChatMessage& message) {
    for (const std::string& part : message.content) out_.text(part);
  }

  void history(std::span<const ChatMessage> messages) {
    for (auto message = messages.begin(); message != messages.end();) {
      if (message->role == Role::kTool) {
        const auto end = std::find_if(message, messages.end(), [](auto& next) { return next.role != Role::kTool; });
        tool_results({message, end});
        message = end;
      } else if (message->role == Role::kAssistant) {
        assistant_message(*message++);
      } else {
        plain_message(*message++);
      }
    }
  }

  void plain_message(const ChatMessage& message) {
    if (!message.tools_json.empty()) return note("tool-declare", fmt::format(kExtendToolsNote, message.tools_json));
    open_message(message.role == Role::kSystem ? "system" : "user", message);
    content(message);
    out_.close_message();
  }

  void assistant_message(const ChatMessage& message) {
    open_message("assistant", message);
    if (thinks_) out_.element("think", {}, message.reasoning);
    out_.open("response");
    content(message);
    out_.close("response");

    calls_ = message.tool_calls;
    call_by_id_.clear();
    results_ = 0;
    if (!calls_.empty()) out_.open("tools");
    for (size_t i = 0; i < calls_.size(); ++i) {
      call_by_id_.emplace(calls_[i].id, i);
      out_.open("call", {{"tool", calls_[i].name}, {"index", std::to_string(i + 1)}});
      arguments(calls_[i].arguments);
      out_.close("call");
    }
    if (!calls_.empty()) out_.close("tools");
    out_.close_message();
  }

  void arguments(std::string_view json) {
    if (json.empty()) return;
    const std::optional<std::vector<CallArgument>> members = split_call_arguments(json);
    if (!members) return out_.element("json", {{"type", "object"}}, json);
    for (const CallArgument& member : *members) {
      out_.element("argument", {{"key", member.key}, {"type", member.type}}, member.value);
    }
  }

  // Ids never reach the prompt, so results that all answer known calls are put in the calls' order.
  void tool_results(std::span<const ChatMessage> run) {
    std::multimap<size_t, const ChatMessage*> by_call;
    for (const ChatMessage& message : run) {
      const auto call = call_by_id_.find(message.tool_call_id);
      if (call != call_by_id_.end()) by_call.emplace(call->second, &message);
    }
    if (by_call.size() == run.size()) {
      for (const auto& [call, message] : by_call) tool_result(calls_[call].name, *message);
      return;
    }
    for (const ChatMessage& message : run) {
      require(!message.name.empty() || results_ < calls_.size(),
              "messages[{}].tool_call_id cannot be tied to a call of the latest assistant message; "
              "correct the ids, or give the tool's name",
              &message - conversation_.messages.data());
      tool_result(message.name.empty() ? calls_[results_].name : message.name, message);
    }
  }

  void tool_result(std::string_view tool, const ChatMessage& message) {
    out_.open("message", {{"role", "tool"}, {"tool", tool}, {"index", std::to_string(++results_)}});
    content(message);
    out_.close_message();
  }

  void open_reply(const ChatMessage& start) {
    open_message("assistant", start);
    if (reply_channel(conversation_) == Channel::kThink) {
      out_.open("think");
      return out_.text(start.reasoning);
    }
    if (thinks_ && !start.reasoning.empty()) out_.element("think", {}, start.reasoning);
    out_.open("response");
    content(start);
  }

  MarkupWriter out_;
  const Conversation& conversation_;
  bool thinks_;
  // The latest assistant message's calls, and how many results have followed it.
  std::span<const ToolCall> calls_;
  std::map<std::string_view, size_t> call_by_id_;
  size_t results_ = 0;
};

}  // namespace

std::vector<TokenId> render_prompt(const Tokenizer& tokenizer, const Markers& markers,
                                   const Conversation& conversation) {
  return Renderer(tokenizer, markers, conversation).render();
}

Channel reply_channel(const Conversation& conversation) {
  const bool has_begun_response = conversation.continues_last_message && conversation.messages.back().has_content();
  return conversation.thinking == ThinkingEffort::kOff || has_begun_response ? Channel::kResponse : Channel::kThink;
}

}  // namespace moat::k3

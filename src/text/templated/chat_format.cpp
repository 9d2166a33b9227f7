#include "text/templated/chat_format.h"

#include "base/error.h"
#include "text/templated/prompt_writer.h"
#include "text/templated/reply_parser.h"
#include "text/templated/variables.h"

namespace moat::templated {
namespace {

Conversation simplest_chat() { return {.messages = {{.role = Role::kUser, .content = {"Hello"}}}}; }

// A template writes an earlier call as the model would write a new one.
CallSyntax find_call_syntax(const PromptWriter& writer, const Dialect& dialect) {
  if (!writer.template_takes_tools()) return CallSyntax::kTagged;
  Conversation chat = simplest_chat();
  chat.tools_json = R"([{"type": "function", "function": {"name": "probe", "description": "Probes.", "parameters":)"
                    R"( {"type": "object", "properties": {"x": {"type": "string", "description": "An x."}}}}}])";
  chat.messages.push_back({.role = Role::kAssistant, .tool_calls = {{"123456789", "probe", R"({"x": "y"})"}}});
  chat.messages.push_back({.role = Role::kTool, .content = {"z"}, .tool_call_id = "123456789"});
  std::string prompt;
  try {
    prompt = writer.write(chat, offered_tools(chat)).bytes();
  } catch (const InputError&) {
    return CallSyntax::kUnknown;
  }
  const auto text_before = [&](CallSyntax syntax) {
    const size_t call = prompt.find(call_head(syntax, "probe") + R"({"x": "y"})");
    return std::string_view(prompt).substr(0, call == std::string::npos ? 0 : call);
  };
  const std::string_view before_tagged = text_before(CallSyntax::kTagged);
  if (before_tagged.substr(0, before_tagged.find_last_not_of('\n') + 1).ends_with(dialect.open_call.spelling)) {
    return CallSyntax::kTagged;
  }
  return text_before(CallSyntax::kBare).empty() ? CallSyntax::kUnknown : CallSyntax::kBare;
}

Pattern pattern_of(const Marker& marker) {
  return marker.token ? Pattern::control(*marker.token) : Pattern::literal(std::string(marker.spelling));
}

Pattern calls_pattern(const Dialect& dialect, const ReplyDemand& demand) {
  std::vector<Pattern> objects;
  objects.reserve(demand.tools.size());
  for (const ReplyDemand::Tool& tool : demand.tools) {
    objects.push_back(Pattern::sequence({Pattern::literal(call_head(dialect.calls, tool.name)),
                                         Pattern::json(tool.parameters), Pattern::literal("}")}));
  }
  Pattern object = Pattern::choice(std::move(objects));
  // Llama 3's template takes only one call in a message.
  if (dialect.calls == CallSyntax::kBare) return object;
  const Pattern line_break = Pattern::literal("\n");
  Pattern call = Pattern::sequence(
      {pattern_of(dialect.open_call), line_break, std::move(object), line_break, pattern_of(dialect.close_call)});
  if (demand.max_calls <= 1) return call;
  const int32_t more = demand.max_calls == Pattern::kUnlimited ? Pattern::kUnlimited : demand.max_calls - 1;
  return Pattern::sequence({call, Pattern::repeat(Pattern::sequence({line_break, call}), 0, more)});
}

class Format final : public ChatFormat {
 public:
  Format(std::shared_ptr<const JsonTokenizer> tokenizer, const ChatSettings& settings)
      : tokenizer_(std::move(tokenizer)), writer_(settings) {
    require(writer_.write(simplest_chat(), {}).size() > 0, "it writes nothing");
    for (Marker* marker :
         {&dialect_.open_reasoning, &dialect_.close_reasoning, &dialect_.open_call, &dialect_.close_call}) {
      marker->token = tokenizer_->find_control(marker->spelling);
    }
    dialect_.reasons = dialect_.close_reasoning.token || settings.chat_template.find("think>") != std::string::npos;
    dialect_.pads_first_word = tokenizer_->pads_first_word();
    dialect_.calls = find_call_syntax(writer_, dialect_);

    // A model's config often names only one of the ways in which its turns end.
    const auto eos = settings.special_tokens.find("eos_token");
    for (const std::string_view end : {eos == settings.special_tokens.end() ? "" : eos->second.c_str(), "<|im_end|>",
                                       "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"}) {
      if (const std::optional<TokenId> token = tokenizer_->find_control(end)) stop_tokens_.insert(*token);
    }
  }

  std::vector<TokenId> render(const Conversation& conversation) const override {
    const jinja::List tools = offered_tools(conversation);
    require(tools.empty() || dialect_.calls != CallSyntax::kUnknown,
            "tools cannot be used with this model, whose chat template writes calls in a form that moat cannot read");
    return tokenizer_->encode_sourced(writer_.write(conversation, tools));
  }

  std::unique_ptr<ReplyParser> make_parser(const Conversation& conversation) const override {
    return make_reply_parser(*tokenizer_, dialect_, reply_place(conversation), offered_tool_names(conversation));
  }

  std::vector<TokenId> stop_tokens() const override { return {stop_tokens_.begin(), stop_tokens_.end()}; }

  std::optional<ReplyShape> shape_reply(const Conversation& conversation, const ReplyDemand& demand) const override {
    const ReplyPlace place = reply_place(conversation);
    if (place == ReplyPlace::kContent) return std::nullopt;
    std::vector<Pattern> answers;
    if (demand.content_schema) answers.push_back(Pattern::json(*demand.content_schema));
    if (!demand.tools.empty()) answers.push_back(calls_pattern(dialect_, demand));
    ReplyShape shape{.rest = Pattern::choice(std::move(answers))};

    const std::optional<TokenId> open = dialect_.open_reasoning.token, close = dialect_.close_reasoning.token;
    if (place == ReplyPlace::kStart) {
      if (!open || !close || !opens_its_own_reasoning(conversation)) return shape;
      shape.opening = {*open};
    }
    if (!close) return std::nullopt;
    shape.reasoning_ends = {*close};
    shape.rest = Pattern::sequence({Pattern::control(*close), Pattern::literal("\n\n"), std::move(shape.rest)});
    return shape;
  }

 private:
  // How the prompt ends follows from the request's settings, so its messages need not be written again.
  bool prompt_ends_with(const Marker& marker, const Conversation& conversation) const {
    Conversation chat = simplest_chat();
    chat.thinking = conversation.thinking;
    chat.states_thinking = conversation.states_thinking;
    chat.template_arguments = conversation.template_arguments;
    try {
      return dialect_.reasons && ends_with_marker(writer_.write(chat, {}), marker.spelling);
    } catch (const InputError&) {
      return false;
    }
  }

  ReplyPlace reply_place(const Conversation& conversation) const {
    if (continues_text(conversation)) {
      return conversation.messages.back().has_content() ? ReplyPlace::kContent : ReplyPlace::kReasoning;
    }
    return prompt_ends_with(dialect_.open_reasoning, conversation) ? ReplyPlace::kReasoningStart : ReplyPlace::kStart;
  }

  bool opens_its_own_reasoning(const Conversation& conversation) const {
    return writer_.template_switches_thinking() && conversation.thinking != ThinkingEffort::kOff &&
           !prompt_ends_with(dialect_.close_reasoning, conversation);
  }

  std::shared_ptr<const JsonTokenizer> tokenizer_;
  PromptWriter writer_;
  Dialect dialect_;
  std::set<TokenId> stop_tokens_;
};

}  // namespace

std::unique_ptr<ChatFormat> make_chat_format(std::shared_ptr<const JsonTokenizer> tokenizer,
                                             const ChatSettings& settings) {
  return std::make_unique<Format>(std::move(tokenizer), settings);
}

}  // namespace moat::templated

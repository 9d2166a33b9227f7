#include "server/anthropic/request.h"

#include "server/anthropic/messages.h"
#include "server/request_fields.h"
#include "text/json.h"

namespace moat::anthropic {
namespace {

// These could change no reply. Every prefix is cached, whatever cache_control says.
constexpr std::string_view kLabels[] = {"metadata", "service_tier", "speed", "cache_control"};

constexpr Unsupported kUnsupported[] = {
    {"container", "null", "the server runs no code"},
    {"mcp_servers", "[]", "connect to them from the client, and send their tools"},
};

// A budget is a target, and only max_tokens is a hard limit.
ThinkingEffort effort_for(int32_t budget_tokens) {
  constexpr int32_t kHighBudget = 4096;
  constexpr int32_t kMaxBudget = 16384;
  if (budget_tokens < kHighBudget) return ThinkingEffort::kLow;
  return budget_tokens < kMaxBudget ? ThinkingEffort::kHigh : ThinkingEffort::kMax;
}

std::optional<ThinkingEffort> read_effort(const JsonField& field) {
  if (!field) return std::nullopt;
  return field.one_of<ThinkingEffort>({{"low", ThinkingEffort::kLow},
                                       {"medium", ThinkingEffort::kHigh},
                                       {"high", ThinkingEffort::kHigh},
                                       {"xhigh", ThinkingEffort::kMax},
                                       {"max", ThinkingEffort::kMax}});
}

// Off unless asked for, since many programs take the first block for the answer.
ThinkingEffort read_thinking(const JsonField& field, std::optional<ThinkingEffort> effort, Call& call) {
  if (!field) return effort.value_or(ThinkingEffort::kOff);
  Fields thinking(field);
  const bool is_on = thinking.take("type").one_of<bool>({{"enabled", true}, {"adaptive", true}, {"disabled", false}});
  if (const JsonField display = thinking.take("display")) {
    call.reply.shows_thinking = display.one_of<bool>({{"summarized", true}, {"omitted", false}});
  }
  const std::optional<int32_t> budget_tokens = thinking.integer("budget_tokens", 1);
  thinking.refuse_rest();
  if (!is_on) return ThinkingEffort::kOff;
  return effort.value_or(effort_for(budget_tokens.value_or(INT32_MAX)));
}

void read_format(const JsonField& format, Conversation& conversation) {
  if (!format) return;
  format.allow_only({"type", "schema"});
  format["type"].require_equal("json_schema");
  conversation.response_format = ResponseFormat::kJsonSchema;
  conversation.response_schema_json = canonical_json(format["schema"].object());
}

void read_tool_choice(const JsonField& choice, const Tools& tools, Conversation& conversation, Job& job) {
  if (!choice) return;
  choice.allow_only({"type", "name", "disable_parallel_tool_use"});
  conversation.tool_choice = choice["type"].one_of<ToolChoice>({{"auto", ToolChoice::kAuto},
                                                                {"any", ToolChoice::kRequired},
                                                                {"tool", ToolChoice::kNamed},
                                                                {"none", ToolChoice::kNone}});
  if (conversation.tool_choice == ToolChoice::kRequired && conversation.tools_json.empty()) {
    choice["type"].fail("'any' needs tools");
  }
  if (conversation.tool_choice == ToolChoice::kNamed) {
    conversation.chosen_tool = tools.require_loaded(choice["name"]);
  } else if (choice["name"]) {
    choice["name"].fail("needs the type 'tool'");
  }
  if (const JsonField single = choice["disable_parallel_tool_use"]; single && single.boolean()) job.max_tool_calls = 1;
}

// The server edits no history, which is what the one edit that it accepts asks for.
void check_context_management(const JsonField& field) {
  field.allow_only({"edits"});
  for (const JsonField& edit : field["edits"].items()) {
    const JsonField keep = edit["keep"];
    const bool keeps_all = (keep.is_string() ? keep : keep["type"]).string_or_empty() == "all";
    if (!edit["type"].string().starts_with("clear_thinking_") || !keeps_all) {
      edit.fail("can only be a clear_thinking edit that keeps 'all'; edit the history in the client");
    }
  }
}

// All but the checks that matter only if the request is to be run.
Call render_fields(Fields& body, const ServedModel& model) {
  Call call{.reply = {.model_name = read_model_name(body, model),
                      .streams = body.boolean("stream").value_or(false),
                      .max_tokens = body.integer("max_tokens", 0).value_or(INT32_MAX)}};
  for (const std::string_view name : kLabels) body.take(name);
  refuse_unless_neutral(body, kUnsupported);
  check_context_management(body.take("context_management"));
  call.job.max_tokens = call.reply.max_tokens;
  call.job.stop_strings = read_stop_strings(body.take("stop_sequences"));
  read_sampling(body, call.job);

  Tools tools(body.take("tools"), {body.source_of("tools")});
  const JsonField messages = body.take("messages");
  Conversation conversation = read_messages(body.take("system"), messages, {body.source_of("messages")}, tools);
  read_tool_choice(body.take("tool_choice"), tools, conversation, call.job);
  const JsonField output = body.take("output_config");
  output.allow_only({"effort", "format"});
  conversation.thinking = read_thinking(body.take("thinking"), read_effort(output["effort"]), call);
  conversation.states_thinking = true;
  read_format(body.take("output_format"), conversation);  // the beta's name
  read_format(output["format"], conversation);
  body.refuse_rest();

  set_conversation(std::move(conversation), messages, model, call.job);
  return call;
}

Call read_message_fields(Fields& body, const ServedModel& model) {
  Call call = render_fields(body, model);
  const int64_t prompt_tokens = std::ssize(call.job.prompts.front());
  const int64_t max_prompt_tokens = model.info().max_context - 1;
  if (prompt_tokens > max_prompt_tokens) {
    // Agents look for these words, and then compact their history.
    throw ApiError(400, fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, max_prompt_tokens),
                   "messages", "context_length_exceeded");
  }
  // In this API max_tokens may pass the end of the context, and the stop reason then says which came first.
  check_job(call.job, model, {.prompt = "messages", .response_format = "output_config.format"});
  return call;
}

}  // namespace

Call read_message(std::string_view body, const ServedModel& model) {
  return read_body(body, model, read_message_fields);
}

int64_t count_tokens(std::string_view body, const ServedModel& model) {
  return std::ssize(read_body(body, model, render_fields).job.prompts.front());
}

}  // namespace moat::anthropic

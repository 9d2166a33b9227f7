#include "server/responses/request.h"

#include "server/json_writing.h"
#include "server/request_fields.h"
#include "text/json.h"
#include "text/openai_chat.h"

namespace moat::responses {
namespace {

// These could change no reply. max_tool_calls counts only the calls of tools that a server runs.
constexpr std::string_view kLabels[] = {"user",          "client_metadata",  "safety_identifier",
                                        "service_tier",  "prompt_cache_key", "prompt_cache_retention",
                                        "max_tool_calls"};

constexpr std::string_view kSendHistory = "the server keeps no responses, so send the whole conversation as input";
constexpr Unsupported kUnsupported[] = {
    {"store", "false", kSendHistory},
    {"previous_response_id", "null", kSendHistory},
    {"conversation", "null", kSendHistory},
    {"background", "false", "use stream"},
    {"prompt", "null", "the server keeps no prompts, so use instructions"},
    {"truncation", "\"disabled\"", "shorten the input in the client"},
    {"context_management", "[]", "compact the input in the client"},
    {"top_logprobs", "0", "use /v1/chat/completions"},
};
constexpr Unsupported kUnsupportedInText[] = {{"verbosity", "\"medium\"", "ask for a length in instructions"}};
constexpr Unsupported kUnsupportedInStream[] = {{"include_obfuscation", "false", "events are not padded"}};
constexpr Unsupported kUnsupportedInReasoning[] = {{"mode", "\"standard\"", "use effort"}};

// The other values ask for parts of items that this server never writes.
void read_include(const JsonField& include, ReplyOptions& reply) {
  for (const JsonField& item : include.items()) {
    if (item.string() == "message.output_text.logprobs") item.fail("is not supported; use /v1/chat/completions");
    if (item.string() == "reasoning.encrypted_content") reply.has_packed_reasoning = true;
  }
}

void read_reasoning(const JsonField& field, Conversation& conversation, ReplyOptions& reply) {
  Fields reasoning(field);
  if (const JsonField effort = reasoning.take("effort")) {
    conversation.thinking = parse_effort(effort);
    conversation.states_thinking = true;
  }
  for (const JsonField& summary : {reasoning.take("generate_summary"), reasoning.take("summary")}) {
    if (summary) reply.has_summary = summary.one_of<bool>({{"auto", true}, {"concise", true}, {"detailed", true}});
  }
  if (const JsonField context = reasoning.take("context")) context.one_of<bool>({{"auto", true}, {"all_turns", true}});
  refuse_unless_neutral(reasoning, kUnsupportedInReasoning);
  reasoning.refuse_rest();
}

void read_text(const JsonField& field, Conversation& conversation) {
  Fields text(field);
  const JsonField format = text.take("format");
  refuse_unless_neutral(text, kUnsupportedInText);
  text.refuse_rest();
  if (!format) return;
  format.allow_only({"type", "name", "description", "schema", "strict"});
  conversation.response_format = format["type"].one_of<ResponseFormat>({{"text", ResponseFormat::kText},
                                                                        {"json_object", ResponseFormat::kJsonObject},
                                                                        {"json_schema", ResponseFormat::kJsonSchema}});
  if (conversation.response_format != ResponseFormat::kJsonSchema) return;
  if (format["strict"]) format["strict"].boolean();
  conversation.response_schema_json = canonical_json(format["schema"].object());
  if (std::string description = format["description"].string_or_empty(); !description.empty()) {
    conversation.messages.push_back({.role = Role::kSystem, .content = {std::move(description)}});
  }
}

void read_tool_choice(const JsonField& choice, const Tools& tools, Conversation& conversation) {
  if (!choice) return;
  if (choice.is_string()) {
    conversation.tool_choice = choice.one_of<ToolChoice>(
        {{"auto", ToolChoice::kAuto}, {"none", ToolChoice::kNone}, {"required", ToolChoice::kRequired}});
    if (conversation.tool_choice == ToolChoice::kRequired && conversation.tools_json.empty())
      choice.fail("'required' needs tools");
    return;
  }
  choice["type"].require_equal("function");
  choice.allow_only({"type", "name"});
  tools.all.find(choice["name"]);
  conversation.tool_choice = ToolChoice::kNamed;
  conversation.chosen_tool = choice["name"].string();
}

// From fields that have been checked.
std::string echoed_members(Fields& body, const Job& job, const ServedModel& model) {
  const auto echo = [&](std::string_view name, std::string_view absent_json) {
    const JsonField field = body.take(name);
    if (!field) return fmt::format("\"{}\":{}", name, absent_json);
    if (field.is_string()) return fmt::format("\"{}\":{}", name, json_string(field.string()));
    return fmt::format("\"{}\":{}", name, canonical_json(field.is_array() ? field.array() : field.object()));
  };
  return fmt::format(R"("model":{},{},{},{},{},{},{},"max_output_tokens":{},"parallel_tool_calls":{},"temperature":{},)"
                     R"("top_p":{},"previous_response_id":null,"store":false,"truncation":"disabled")",
                     json_string(read_model_name(body, model)), echo("instructions", "null"), echo("metadata", "{}"),
                     echo("reasoning", R"({"effort":null,"summary":null})"),
                     echo("text", R"({"format":{"type":"text"}})"), echo("tool_choice", "\"auto\""),
                     echo("tools", "[]"), job.max_tokens == INT32_MAX ? "null" : std::to_string(job.max_tokens),
                     body.boolean("parallel_tool_calls").value_or(true), job.sampler.temperature, job.sampler.top_p);
}

// All but the checks that matter only if the request is to be run.
Call render_fields(Fields& body, const ServedModel& model) {
  Call call{.reply = {.streams = body.boolean("stream").value_or(false)}};
  read_model_name(body, model);
  for (const std::string_view name : kLabels) body.take(name);
  if (const JsonField metadata = body.take("metadata")) metadata.object();
  refuse_unless_neutral(body, kUnsupported);
  Fields stream(body.take("stream_options"));
  refuse_unless_neutral(stream, kUnsupportedInStream);
  stream.refuse_rest();
  read_include(body.take("include"), call.reply);
  call.job.max_tokens = body.integer("max_output_tokens", 1).value_or(INT32_MAX);
  if (!body.boolean("parallel_tool_calls").value_or(true)) call.job.max_tool_calls = 1;
  read_sampling(body, call.job);

  Tools tools = read_tools(body.take("tools"), {body.source_of("tools")});
  const JsonField input = body.take("input");
  Conversation conversation{.messages = read_input(body.take("instructions"), input)};
  tools.json.offer_in(conversation);
  read_tool_choice(body.take("tool_choice"), tools, conversation);
  read_reasoning(body.take("reasoning"), conversation, call.reply);
  read_text(body.take("text"), conversation);
  body.refuse_rest();

  call.reply.namespaced_tools = std::move(tools.namespaced);
  call.reply.echoed_members = echoed_members(body, call.job, model);
  set_conversation(std::move(conversation), input, model, call.job);
  return call;
}

Call read_request_fields(Fields& body, const ServedModel& model) {
  Call call = render_fields(body, model);
  check_job(call.job, model,
            {.prompt = "input",
             .max_tokens = body.take("max_output_tokens") ? "max_output_tokens" : "",
             .response_format = "text.format"});
  return call;
}

}  // namespace

Call read_request(std::string_view body, const ServedModel& model) {
  return read_body(body, model, read_request_fields);
}

int64_t count_tokens(std::string_view body, const ServedModel& model) {
  return std::ssize(read_body(body, model, render_fields).job.prompts.front());
}

}  // namespace moat::responses

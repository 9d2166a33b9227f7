// Lets the Python tests ask src/text about a model's folder, with no weights: one line of JSON in, one out.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"
#include "text/json.h"
#include "text/openai_chat.h"
#include "text/text_model.h"

namespace {

using namespace moat;
using nlohmann::json;

std::string string_at(const json& question, const char* key) { return question.value(key, ""); }

json read_reply(const ChatFormat& format, const Conversation& conversation, const std::vector<TokenId>& tokens) {
  const std::unique_ptr<ReplyParser> parser = format.make_parser(conversation);
  std::vector<ReplyEvent> events;
  for (const TokenId token : tokens) parser->push(token, events);
  parser->finish(events);
  Reply reply;
  for (const ReplyEvent& event : events) reply.add(event);
  json calls = json::array();
  for (const ToolCall& call : reply.tool_calls) calls.push_back(json::array({call.name, call.arguments}));
  if (reply.completed_calls < std::ssize(calls)) calls.back().push_back("cut off");
  return {{"reasoning", reply.reasoning}, {"content", reply.content}, {"calls", calls}};
}

json answer(const json& question, TextModel& model) {
  if (question.contains("load")) {
    model = load_text_model(string_at(question, "load"));
    return model.why_no_chat_format;
  }
  if (question.contains("template")) {
    const jinja::Value variables = jinja::from_json(string_at(question, "variables")).value();
    return jinja::Template(string_at(question, "template")).render(variables.dict()).bytes();
  }
  require(model.tokenizer != nullptr, "{}", model.why_no_tokenizer);
  if (question.contains("prompt")) return model.tokenizer->encode_prompt(string_at(question, "prompt"));
  if (question.contains("plain")) return model.tokenizer->encode(string_at(question, "plain"));
  if (question.contains("decode")) return model.tokenizer->decode(question["decode"].get<std::vector<TokenId>>());

  require(model.chat_format != nullptr, "{}", model.why_no_chat_format);
  Conversation conversation = parse_conversation(question.at("chat"));
  conversation.tools_as_sent = string_at(question, "tools_as_sent");
  if (!question.contains("reply")) return model.chat_format->render(conversation);
  return read_reply(*model.chat_format, conversation, question["reply"].get<std::vector<TokenId>>());
}

}  // namespace

int main() {
  TextModel model;
  for (std::string line; std::getline(std::cin, line);) {
    json result;
    try {
      result["answer"] = answer(parse_json(line), model);
    } catch (const InputError& error) {
      result["error"] = error.what();
    }
    std::cout << result.dump() << '\n' << std::flush;
  }
}

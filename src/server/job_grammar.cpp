#include "server/job_grammar.h"

#include "grammar/demand.h"
#include "grammar/reasoning.h"
#include "server/api_error.h"

namespace moat {
namespace {

template <typename Work>
auto blaming(const std::string& param, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw ApiError(400, fmt::format("{} cannot be enforced: {}", param, error.what()), param);
  }
}

ReplyShape shape_reply(const Job& job, const ServedModel& model, const ReplyDemand& demand) {
  require(!model.info().is_rehearsal || model.info().max_proposals == 0, "a rehearsal accepts proposals by chance");
  std::optional<ReplyShape> shape = model.text.chat_format->shape_reply(job.conversation.value(), demand);
  if (!shape) throw InputError("the model's chat format does not say how such a reply is written");
  return std::move(*shape);
}

std::shared_ptr<const Grammar> enforce(const ReplyDemand& demand, const Job& job, const ServedModel& model) {
  const ReplyShape shape = shape_reply(job, model, demand);
  const int32_t vocab_size = model.info().vocab_size;
  std::vector<TokenId> stop_tokens = model.text.chat_format->stop_tokens();
  std::erase_if(stop_tokens, [&](TokenId token) { return token >= vocab_size; });
  // A reply that stopped in its reasoning would have no answer.
  return after_reasoning(
      {.vocab_size = vocab_size, .opening = shape.opening, .ends = shape.reasoning_ends, .banned = stop_tokens},
      model.grammars->compile(shape.rest, {*model.text.tokenizer, vocab_size, stop_tokens}));
}

}  // namespace

std::shared_ptr<const Grammar> make_grammar(const Job& job, const ServedModel& model, const JobParams& params) {
  if (!job.conversation || !demands_structure(*job.conversation)) return nullptr;
  const Conversation& chat = *job.conversation;

  const std::string param = demands_call(chat) ? "tool_choice" : params.response_format;
  blaming(param, [&] {
    require(model.grammars != nullptr, "this build has no XGrammar; build with ./run.sh");
    require(!job.ignores_eos && job.min_tokens == 0, "ignore_eos and min_tokens would make the reply run past its end");
    require(!chat.continues_last_message || !chat.messages.back().has_content(),
            "the last message has begun the reply");
  });
  SchemaBudget budget;
  const ReplyDemand demand{
      .content_schema = blaming(params.response_format, [&] { return demanded_content(chat, budget); }),
      .tools = blaming(params.tools, [&] { return offered_tools(chat, budget); }),
      // A named function is called once, as in OpenAI's API.
      .max_calls = chat.tool_choice == ToolChoice::kNamed ? 1 : job.max_tool_calls};
  return blaming(param, [&] { return enforce(demand, job, model); });
}

}  // namespace moat

#include "server/openai/requests.h"

#include "base/units.h"
#include "server/api_error.h"
#include "server/conversation_parts.h"
#include "server/openai/common_params.h"
#include "text/openai_chat.h"

namespace moat::openai {
namespace {

constexpr int32_t kDefaultCompletionTokens = 16;

// An echo costs no model time, so a small request could otherwise fill the host's memory at once.
void check_echo_size(const Job& job, const ServedModel& model) {
  constexpr int64_t kMaxEchoBytes = 256 * kMiB;
  constexpr int64_t kBytesPerLogprob = 32;
  const int64_t score_bytes = job.scores_prompt ? (2 + job.sampler.top_logprobs) * kBytesPerLogprob : 0;
  int64_t bytes = 0;
  for (const auto& prompt : job.prompts) {
    for (const TokenId token : prompt) {
      bytes += score_bytes + (model.text.tokenizer ? std::ssize(model.text.tokenizer->bytes_of(token)) : 0);
    }
  }
  bytes *= job.choices_per_prompt;
  if (bytes > kMaxEchoBytes) {
    throw ApiError(400,
                   fmt::format("echo would add about {} to the reply; the limit is {}, so lower n or logprobs",
                               format_bytes(bytes), format_bytes(kMaxEchoBytes)),
                   "echo");
  }
}

const Tokenizer& tokenizer_for(const JsonField& field, const TextModel& text) {
  if (!text.tokenizer) field.fail("needs a tokenizer: " + text.why_no_tokenizer);
  return *text.tokenizer;
}

PromptStyle read_prompt_style(Fields& body) {
  return {.parses_controls = body.boolean("parse_special").value_or(true),
          .adds_opening = body.boolean("add_special_tokens").value_or(true)};
}

std::vector<TokenId> read_prompt(const JsonField& prompt, const PromptStyle& style, const ServedModel& model) {
  if (prompt.is_array()) return read_token_ids(prompt, model.info().vocab_size);
  const std::string& text = prompt.string();
  return tokenizer_for(prompt, model.text).encode_prompt(text, style);
}

void read_max_tokens(Fields& body, const char* name, int32_t min, Call& call) {
  if (const auto limit = body.integer(name, min)) {
    call.job.max_tokens = *limit;
    call.params.max_tokens = name;
  }
}

Call read_completion_fields(Fields& body, const ServedModel& model) {
  Call call = read_common_params(body, model);
  call.params.prompt = "prompt";
  Job& job = call.job;
  job.max_tokens = std::max(kDefaultCompletionTokens, job.min_tokens);
  read_max_tokens(body, "max_tokens", 0, call);
  job.sampler.top_logprobs = body.integer("logprobs", 0, kMaxTopLogprobs).value_or(kNone);
  job.scores_prompt = call.reply.echoes_prompt && job.sampler.top_logprobs != kNone;
  const PromptStyle style = read_prompt_style(body);
  const JsonField prompt = body.take("prompt");
  body.refuse_rest();

  const bool is_batch = prompt.is_array() && !looks_like_token_ids(prompt);
  if (is_batch) require_size_at_most(prompt, kMaxChoices);
  for (const JsonField& one : is_batch ? prompt.items() : std::vector{prompt}) {
    job.prompts.push_back(read_prompt(one, style, model));
  }
  check_job(job, model, call.params);
  if (call.reply.echoes_prompt) check_echo_size(job, model);
  return call;
}

// All but the checks that matter only if the request is to be run.
Call render_chat_fields(Fields& body, const ServedModel& model) {
  Call call = read_common_params(body, model);
  call.params.prompt = "messages";
  Job& job = call.job;
  read_max_tokens(body, "max_tokens", 1, call);
  read_max_tokens(body, "max_completion_tokens", 1, call);
  const int32_t top_logprobs = body.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (body.boolean("logprobs").value_or(false)) {
    job.sampler.top_logprobs = top_logprobs;
  } else if (top_logprobs > 0) {
    body.take("top_logprobs").fail("needs logprobs to be true");
  }
  if (call.reply.echoes_prompt) body.take("echo").fail("is supported only by /v1/completions");
  if (job.spells_control_tokens) {
    body.take("skip_special_tokens").fail("cannot be false in a chat; use /v1/completions, or return_token_ids");
  }
  if (body.boolean("add_special_tokens").value_or(false) && model.text.tokenizer &&
      !model.text.tokenizer->opening_tokens().empty()) {
    body.take("add_special_tokens").fail("cannot be true in a chat, where the template writes them");
  }
  if (!body.boolean("parallel_tool_calls").value_or(true)) job.max_tool_calls = 1;
  for (const std::string_view name : kConversationFields) body.take(name);
  body.refuse_rest();

  Conversation conversation = parse_conversation(body.json());
  if (!conversation.tools_json.empty()) conversation.tools_as_sent = body.source_of("tools");
  set_conversation(std::move(conversation), body.take("messages"), model, job);
  return call;
}

Call read_chat_fields(Fields& body, const ServedModel& model) {
  Call call = render_chat_fields(body, model);
  check_job(call.job, model, call.params);
  return call;
}

std::vector<TokenId> read_tokenize_fields(Fields& body, const ServedModel& model) {
  if (body.take("messages")) return std::move(render_chat_fields(body, model).job.prompts.front());
  read_model_name(body, model);
  const PromptStyle style = read_prompt_style(body);
  const JsonField prompt = body.take("prompt");
  body.refuse_rest();
  if (!prompt.is_string()) prompt.fail("must be a string, unless the body is a chat request with messages");
  return read_prompt(prompt, style, model);
}

std::string read_detokenize_fields(Fields& body, const ServedModel& model) {
  read_model_name(body, model);
  const JsonField tokens = body.take("tokens");
  body.refuse_rest();
  const Tokenizer& tokenizer = tokenizer_for(tokens, model.text);
  return tokenizer.decode(read_token_ids(tokens, std::max(model.info().vocab_size, tokenizer.vocab_size())));
}

}  // namespace

Call read_completion(std::string_view body, const ServedModel& model) {
  return read_body(body, model, read_completion_fields);
}

Call read_chat(std::string_view body, const ServedModel& model) { return read_body(body, model, read_chat_fields); }

std::vector<TokenId> read_tokenize(std::string_view body, const ServedModel& model) {
  return read_body(body, model, read_tokenize_fields);
}

std::string read_detokenize(std::string_view body, const ServedModel& model) {
  return read_body(body, model, read_detokenize_fields);
}

}  // namespace moat::openai

#include "server/openai/common_params.h"

#include <charconv>

#include "text/utf8.h"

namespace moat::openai {
namespace {

constexpr int32_t kMaxChoicesPerPrompt = 128;
constexpr size_t kMaxStopTokens = 256;

// These label a request, and could change no reply.
constexpr std::string_view kLabels[] = {"user",         "metadata",         "safety_identifier",
                                        "service_tier", "prompt_cache_key", "prompt_cache_retention"};

constexpr Unsupported kUnsupported[] = {
    {"add_generation_prompt", "true", "to continue an assistant's message, give it \"partial\": true"},
    {"continue_final_message", "false", "give the last message \"partial\": true"},
    {"best_of", "1", "use n, and choose among the replies"},
    {"use_beam_search", "false", "use n"},
    {"length_penalty", "1", "it applies only to beam search"},
    {"suffix", "\"\"", "the model does not fill in the middle"},
    {"store", "false", "the server keeps no replies"},
    {"priority", "0", "requests run in order of arrival"},
    {"modalities", "[\"text\"]", "the model writes only text"},
    {"functions", "[]", "use tools"},
    {"function_call", "\"auto\"", "use tool_choice"},
    {"separate_reasoning", "true", "reasoning is always in reasoning_content"},
    {"stream_reasoning", "true", "reasoning is always streamed"},
    {"include_reasoning", "true", "reasoning_effort \"none\" turns thinking off"},
};

std::map<TokenId, float> read_biases(const JsonField& field, int32_t vocab_size) {
  std::map<TokenId, float> biases;
  if (!field) return biases;
  field.object();
  require_size_at_most(field, kMaxLogitBiases);
  Fields values(field);
  for (const std::string& key : field.keys()) {
    TokenId token = kNone;
    std::from_chars(key.data(), key.data() + key.size(), token);
    if (token < 0 || token >= vocab_size || key != std::to_string(token)) {
      field.fail(
          fmt::format("has the key {}; keys must be token ids from 0 to {}", quoted_excerpt(key), vocab_size - 1));
    }
    biases[token] = static_cast<float>(*values.number(key, -100, 100));
  }
  return biases;
}

void read_stops(Fields& body, const ServedModel& model, Job& job) {
  const JsonField stop = body.take("stop");
  job.stop_strings = read_stop_strings(stop);
  if (!job.stop_strings.empty() && !model.text.tokenizer) stop.fail("needs a tokenizer; use stop_token_ids");
  if (const JsonField ids = body.take("stop_token_ids")) {
    job.stop_tokens = read_token_ids(ids, model.info().vocab_size);
    require_size_at_most(ids, kMaxStopTokens);
  }
  job.ignores_eos = body.boolean("ignore_eos").value_or(false);
  job.min_tokens = body.integer("min_tokens", 0).value_or(0);
  job.keeps_stop_text = body.boolean("include_stop_str_in_output").value_or(false);
}

ReplyOptions read_reply_options(Fields& body, const ServedModel& model) {
  const bool has_text = model.text.tokenizer != nullptr;
  const std::optional<bool> wants_ids = body.boolean("return_token_ids");
  Fields stream(body.take("stream_options"));
  ReplyOptions options{.model_name = read_model_name(body, model),
                       .streams = body.boolean("stream").value_or(false),
                       .streams_final_usage = stream.boolean("include_usage").value_or(false),
                       .streams_running_usage = stream.boolean("continuous_usage_stats").value_or(false),
                       .echoes_prompt = body.boolean("echo").value_or(false),
                       .returns_token_ids = wants_ids.value_or(!has_text),
                       .returns_prompt_ids = wants_ids.value_or(false),
                       .names_tokens_by_id = body.boolean("return_tokens_as_token_ids").value_or(false) || !has_text};
  if (!stream.is_absent_or("include_obfuscation", "false"))
    stream.take("include_obfuscation").fail("can only be false");
  stream.refuse_rest();
  // A whole reply has its usage anyway, so include_usage is honoured.
  if (!options.streams && options.streams_running_usage) body.take("stream_options").fail("needs stream to be true");
  return options;
}

}  // namespace

Call read_common_params(Fields& body, const ServedModel& model) {
  Call call{.reply = read_reply_options(body, model)};
  for (const std::string_view name : kLabels) body.take(name);
  refuse_unless_neutral(body, kUnsupported);

  Job& job = call.job;
  job.choices_per_prompt = body.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  read_sampling(body, job);
  job.biases = read_biases(body.take("logit_bias"), model.info().vocab_size);
  job.spells_control_tokens = !body.boolean("skip_special_tokens").value_or(true);
  read_stops(body, model, job);
  return call;
}

}  // namespace moat::openai

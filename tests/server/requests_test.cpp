#include "server/openai/requests.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "scripted_generator.h"
#include "server/api_error.h"

namespace moat::test {
namespace {

ServedModel nano(const TextModel& text = nano_text()) {
  return {.names = {"nano"}, .generator = std::make_shared<ScriptedGenerator>(), .text = text};
}

// Of a repeated key the last counts, so `members` can replace the prompt.
std::string completion(std::string_view members) { return fmt::format(R"({{"prompt":"abc",{}}})", members); }

std::string chat(std::string_view members) {
  return fmt::format(R"({{"messages":[{{"role":"user","content":"Hi"}}],{}}})", members);
}

std::vector<Request> requests(std::string_view members) {
  return make_requests(openai::read_completion(completion(members), nano()).job, nano());
}

Request request(std::string_view members) { return requests(members).at(0); }

ApiError refusal(const std::string& body, const ServedModel& model = nano()) {
  try {
    (body.starts_with(R"({"messages")") ? openai::read_chat : openai::read_completion)(body, model);
  } catch (const std::exception& error) {
    return to_api_error(error);
  }
  return {200, "accepted"};
}

void expect_refused(const std::string& body, std::string_view param) {
  const ApiError error = refusal(body);
  EXPECT_EQ(error.status(), 400) << body.substr(0, 200);
  EXPECT_EQ(error.param(), param) << body.substr(0, 200) << "\n" << error.what();
  EXPECT_LT(std::string_view(error.what()).size(), 300U);
}

std::string repeated(std::string_view item, int count) {
  std::string list(item);
  for (int i = 1; i < count; ++i) list.append(",").append(item);
  return list;
}

constexpr const char* kTools = R"("tools":[{"type":"function","function":{"name":"f"}}])";
constexpr const char* kNamedTool = R"(,"tool_choice":{"type":"function","function":{"name":"f"}})";
constexpr const char* kStrictSchema =
    R"("response_format":{"type":"json_schema","json_schema":{"name":"s","schema":{},"strict":true}})";

TEST(Requests, EverySamplingParameterReachesTheEngine) {
  const Request sent = request(R"("temperature":0.5,"top_k":7,"top_p":0.75,"min_p":0.25,"repetition_penalty":1.5,
      "frequency_penalty":-2,"presence_penalty":2,"seed":9,"logprobs":3,"echo":true,"max_tokens":5.0,"cache_salt":"s",
      "logit_bias":{"7":-100,"8":null},"stop_token_ids":[4])");
  const Sampler& sampler = sent.sampler;
  EXPECT_EQ(std::tuple(sampler.temperature, sampler.top_k, sampler.top_p, sampler.min_p),
            std::tuple(0.5F, 7, 0.75F, 0.25F));
  EXPECT_EQ(std::tuple(sampler.repetition_penalty, sampler.frequency_penalty, sampler.presence_penalty),
            std::tuple(1.5F, -2.0F, 2.0F));
  EXPECT_EQ(std::tuple(sampler.seed, sampler.top_logprobs, sent.scores_prompt, sent.max_tokens),
            std::tuple(9UL, 3, true, 5));
  EXPECT_EQ(sent.cache_salt, "s");
  EXPECT_EQ(sent.stop_tokens, (std::vector{4, kEndOfMessage}));
  ASSERT_EQ(sent.biases.size(), 1U);
  EXPECT_EQ(std::tuple(sent.biases[0].token, sent.biases[0].value), std::tuple(7, -100.0F));
}

TEST(Requests, AnyTopKPastTheVocabularyIsNoFilter) {
  for (const char* k : {"-1", "0", "512", "2147483648", "4294967297", "18446744073709551617", "1e300"}) {
    EXPECT_EQ(request(fmt::format(R"("top_k":{})", k)).sampler.top_k, 0) << k;
  }
  EXPECT_EQ(request(R"("top_k":511)").sampler.top_k, 511);
}

TEST(Requests, VanishingTemperatureOrTopPIsGreedy) {
  for (const char* members :
       {R"("temperature":1e-6)", R"("temperature":1e-300)", R"("top_p":0)", R"("top_p":1e-300)"}) {
    const Sampler sampler = request(members).sampler;
    EXPECT_TRUE(sampler.is_greedy() && sampler.top_p > 0) << members;
  }
}

TEST(Requests, NumbersThatTheirTypesCannotHoldAreRefusedByName) {
  for (const char* name : {"max_tokens", "min_tokens", "n", "logprobs", "temperature", "top_p", "min_p",
                           "repetition_penalty", "frequency_penalty", "presence_penalty"}) {
    for (const char* value :
         {"2147483648", "4294967297", "-4294967295", "1e39", "99999999999999999999", "\"1\"", "true", "[1]"}) {
      expect_refused(completion(fmt::format(R"("{}":{})", name, value)), name);
    }
  }
  for (const char* name : {"max_tokens", "min_tokens", "n", "logprobs", "top_k", "seed"}) {
    expect_refused(completion(fmt::format(R"("{}":1.5)", name)), name);
  }
  for (const char* id : {"-1", "512", "4294967297", "0.5", "null"}) {
    expect_refused(completion(fmt::format(R"("prompt":[1,{}])", id)), "prompt");
    expect_refused(completion(fmt::format(R"("prompt":[[1],[{}]])", id)), "prompt[1]");
    expect_refused(completion(fmt::format(R"("stop_token_ids":[{}])", id)), "stop_token_ids");
    expect_refused(completion(fmt::format(R"("logit_bias":{{"{}":1}})", id)), "logit_bias");
  }
  expect_refused(completion(R"("logit_bias":{"1":1e39})"), "logit_bias.1");
  expect_refused(completion(R"("logit_bias":{"1":1,"01":2})"), "logit_bias");
  expect_refused(completion(R"("repetition_penalty":1e-300)"), "repetition_penalty");
  expect_refused(completion(R"("seed":18446744073709551616)"), "seed");
  expect_refused(completion(R"("top_k":-2)"), "top_k");
  expect_refused(completion(R"("n":0)"), "n");
  expect_refused(chat(R"("max_completion_tokens":0)"), "max_completion_tokens");
  expect_refused(chat(R"("logprobs":true,"top_logprobs":21)"), "top_logprobs");
}

TEST(Requests, WhatCannotBeHonouredIsRefusedByName) {
  expect_refused(completion(R"("temprature":1)"), "temprature");
  expect_refused(completion(R"("best_of":2)"), "best_of");
  expect_refused(completion(R"("suffix":"x")"), "suffix");
  expect_refused(completion(R"("stream_options":{"x":1})"), "stream_options.x");
  expect_refused(completion(R"("stream_options":{"continuous_usage_stats":true})"), "stream_options");
  expect_refused(completion(R"("stop":[1])"), "stop[0]");
  expect_refused(completion(R"("prompt":null)"), "prompt");
  expect_refused(completion(R"("prompt":"")"), "prompt");
  expect_refused(completion(R"("prompt":[])"), "prompt");
  expect_refused(completion(fmt::format(R"("a\n{}":1)", std::string(5000, 'b'))), "body");
  expect_refused(chat(R"("top_logprobs":2)"), "top_logprobs");
  expect_refused(chat(R"("echo":true)"), "echo");
  expect_refused(chat(R"("prompt":"x")"), "prompt");
  expect_refused(chat(std::string(kTools) + kNamedTool + R"(,"min_tokens":1)"), "tool_choice");
  expect_refused(chat(std::string(kStrictSchema) + R"(,"ignore_eos":true)"), "response_format");
  expect_refused(chat(R"("messages":[{"role":"user","content":[{"type":"image_url"}]}])"), "messages[0].content[0]");
}

TEST(Requests, NullsLabelsAndNeutralValuesAreAccepted) {
  EXPECT_EQ(
      refusal(completion(R"("n":null,"stop":null,"seed":null,"unknown":null,"logit_bias":null,"stream_options":null,
      "model":null,"user":"u","best_of":1,"suffix":"","length_penalty":1.0,"store":false)"))
          .status(),
      200);
}

TEST(Requests, SizesAreBounded) {
  expect_refused(completion(fmt::format(R"("stop":[{}])", repeated(R"("x")", 257))), "stop");
  expect_refused(completion(fmt::format(R"("stop":"{}")", std::string(1025, 'x'))), "stop");
  expect_refused(completion(fmt::format(R"("stop_token_ids":[{}])", repeated("1", 257))), "stop_token_ids");
  expect_refused(completion(fmt::format(R"("cache_salt":"{}")", std::string(1025, 'x'))), "cache_salt");
  expect_refused(completion(fmt::format(R"("prompt":[{}])", repeated("[1]", 1025))), "prompt");
  expect_refused(completion(fmt::format(R"("n":128,"prompt":[{}])", repeated("[1]", 9))), "n");
  expect_refused(completion(fmt::format(R"("n":128,"echo":true,"logprobs":20,"prompt":[{}])",
                                        repeated("[" + repeated("1", 400) + "]", 8))),
                 "echo");
  expect_refused(std::string(100000, '['), "");
}

TEST(Requests, PromptAndReplyMustFitTheContext) {
  const auto with_prompt = [](int length, std::string_view members) {
    return fmt::format(R"("prompt":"{}",{})", std::string(length, 'x'), members);
  };
  EXPECT_EQ(request(with_prompt(kContext - 5, R"("max_tokens":5)")).max_tokens, 5);
  EXPECT_EQ(request(with_prompt(kContext - 5, R"("n":1)")).max_tokens, 5);
  EXPECT_EQ(request(with_prompt(kContext, R"("max_tokens":0)")).max_tokens, 0);
  expect_refused(completion(with_prompt(kContext - 5, R"("max_tokens":6)")), "max_tokens");
  expect_refused(completion(with_prompt(kContext - 5, R"("min_tokens":6)")), "min_tokens");
  expect_refused(completion(with_prompt(kContext, R"("n":1)")), "prompt");
  expect_refused(completion(R"("max_tokens":2147483647)"), "max_tokens");
  EXPECT_EQ(refusal(completion(with_prompt(kContext + 1, R"("max_tokens":0)"))).code(), "context_length_exceeded");

  const Request unlimited = make_requests(openai::read_chat(chat(R"("n":1)"), nano()).job, nano()).at(0);
  EXPECT_EQ(std::ssize(unlimited.prompt) + unlimited.max_tokens, kContext);
}

TEST(Requests, MinTokensBansStopTokensForThatManyDraws) {
  const Request sent = request(R"("min_tokens":4,"stop_token_ids":[7],"logit_bias":{"7":2})");
  ASSERT_EQ(sent.biases.size(), 2U);
  // Rows 2 to 5 draw the first four tokens after a prompt of three.
  EXPECT_EQ(std::tuple(sent.biases[0].token, sent.biases[0].value, sent.biases[0].banned_before),
            std::tuple(7, 2.0F, 6));
  EXPECT_EQ(std::tuple(sent.biases[1].token, sent.biases[1].banned_before), std::tuple(kEndOfMessage, 6));
  EXPECT_TRUE(request(R"("min_tokens":4,"ignore_eos":true)").biases.empty());
  expect_refused(completion(R"("min_tokens":4,"max_tokens":3)"), "min_tokens");
}

TEST(Requests, EveryChoiceHasItsOwnSeed) {
  const std::vector<Request> seeded = requests(R"("seed":-1,"n":3,"prompt":["a","b"])");
  ASSERT_EQ(seeded.size(), 6U);
  EXPECT_EQ(seeded[0].sampler.seed, UINT64_MAX);
  EXPECT_EQ((std::set{seeded[0].sampler.seed, seeded[1].sampler.seed, seeded[2].sampler.seed}).size(), 3U);
  EXPECT_EQ(seeded[4].sampler.seed, requests(R"("seed":-1,"n":2)").at(1).sampler.seed);
  EXPECT_EQ(seeded[3].prompt, std::vector<TokenId>{'b'});
  EXPECT_NE(request(R"("n":1)").sampler.seed, request(R"("n":1)").sampler.seed);
}

TEST(Requests, OnlyARawPromptCanSpellControlTokens) {
  EXPECT_EQ(request(R"("prompt":"<|end_of_msg|>")").prompt, std::vector{kEndOfMessage});
  EXPECT_EQ(request(R"("prompt":"<|end_of_msg|>","parse_special":false)").prompt.size(), 14U);
  const auto ends = [](std::string_view content) {
    const auto members = fmt::format(R"("messages":[{{"role":"user","content":"{}"}}])", content);
    return std::ranges::count(openai::read_tokenize(chat(members), nano()), kEndOfMessage);
  };
  EXPECT_EQ(ends("<|end_of_msg|>"), ends("x"));
}

TEST(Requests, ToolOptionsLimitTheCalls) {
  EXPECT_EQ(openai::read_chat(chat(R"("parallel_tool_calls":false)"), nano()).job.max_tool_calls, 1);
  EXPECT_EQ(openai::read_chat(chat(R"("tool_choice":"none")"), nano()).job.max_tool_calls, 0);
}

TEST(Requests, TokenizeRendersWhatCannotBeRun) {
  EXPECT_EQ(openai::read_tokenize(chat(std::string(kTools) + kNamedTool), nano()),
            openai::read_tokenize(chat(kTools), nano()));
  EXPECT_GT(openai::read_tokenize(chat(kStrictSchema), nano()).size(),
            openai::read_tokenize(chat(R"("n":1)"), nano()).size());
  EXPECT_EQ(openai::read_tokenize(fmt::format(R"({{"prompt":"{}"}})", std::string(5000, 'x')), nano()).size(), 5000U);
}

TEST(Requests, WithoutATokenizerPromptsAreIds) {
  const ServedModel model = nano({});
  EXPECT_EQ(refusal(completion(R"("prompt":[1,2])"), model).status(), 200);
  EXPECT_EQ(refusal(completion(R"("n":1)"), model).param(), "prompt");
  EXPECT_EQ(refusal(completion(R"("prompt":[1],"stop":"x")"), model).param(), "stop");
  EXPECT_EQ(refusal(chat(R"("n":1)"), model).param(), "messages");
}

TEST(Requests, AnotherModelIsNotFound) {
  const ApiError error = refusal(completion(R"("model":"other")"));
  EXPECT_EQ(std::tuple(error.status(), error.code()), std::tuple(404, "model_not_found"));
}

}  // namespace
}  // namespace moat::test

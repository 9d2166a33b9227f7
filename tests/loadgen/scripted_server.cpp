#include "scripted_server.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace moat::test {

using namespace loadgen;

void ScriptedServer::get(const std::string& path, const HttpHandlers& handlers) {
  std::map<std::string, std::string> pages = script_.pages;
  pages.emplace("/v1/models", R"({"data":[{"id":"m","owned_by":"script","max_model_len":200000}]})");
  // Two joules a token.
  pages.emplace("/metrics", fmt::format("x:gpu_energy_joules_total {}\nx:gpu_memory_used_bytes 1e9\n", 2 * generated_));
  if (script_.tokens_a_step > 1) {
    const int64_t rounds = generated_ / script_.tokens_a_step;
    pages["/metrics"] += fmt::format("x:spec_decode_num_drafts_total {}\nx:spec_decode_num_accepted_tokens_total {}\n",
                                     rounds, generated_ - rounds);
  }
  events_.emplace(now_, [=] {
    if (pages.contains(path)) handlers.on_data(pages.at(path));
    handlers.on_end(pages.contains(path) ? Failure{} : Failure{"http_404", ""});
  });
}

void ScriptedServer::start(HttpRequest request, HttpHandlers handlers) {
  if (request.body.empty()) return get(request.url.substr(request.url.find('/', sizeof("http://"))), handlers);
  const auto fail = [&](const Failure& failure) { events_.emplace(now_, [=] { handlers.on_end(failure); }); };
  const nlohmann::json body = nlohmann::json::parse(request.body);
  if (script_.refuses_extensions && body.contains("ignore_eos")) return fail({"http_400", "unknown field"});

  Seen& seen = seen_.emplace_back(now_, "", body.at("max_tokens").get<int>(), open_ + 1);
  for (const nlohmann::json& message : body.at("messages")) {
    seen.prompt += message.value("reasoning_content", "") + message.at("content").get<std::string>();
  }
  if (script_.refuse_every > 0 && seen_.size() > 2 && (seen_.size() - 2) % script_.refuse_every == 0) {
    return fail({"http_429", R"({"error":{"message":"slow\ndown, sk-secret"}})"});
  }
  stream(20 + static_cast<int>(seen.prompt.size() / 5), std::min(seen.max_tokens, script_.most_tokens), handlers);
}

void ScriptedServer::stream(int prompt_tokens, int tokens, const HttpHandlers& handlers) {
  const auto send = [&](double when, const std::string& data) {
    events_.emplace(when, [=] { handlers.on_data("data: " + data + "\n\n"); });
  };
  send(now_, R"({"choices":[{"delta":{"role":"assistant","content":""}}]})");
  const double step_seconds = script_.step_seconds + script_.step_seconds_per_user * ++open_;
  double when = now_ + script_.first_token_seconds - step_seconds;
  for (int sent = 0; sent < tokens;) {
    const char* channel = sent < script_.reasoning_tokens ? "reasoning_content" : "content";
    sent = std::min(sent + script_.tokens_a_step, tokens);
    const std::string usage = fmt::format(
        R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}})",
        prompt_tokens, sent, static_cast<int>(prompt_tokens * script_.cached_share));
    send(when += step_seconds,
         fmt::format(R"({{"choices":[{{"delta":{{"{}":"said "}}}}]{}}})", channel, script_.sends_usage ? usage : ""));
  }
  send(when, "[DONE]");
  events_.emplace(when, [=, this] {
    --open_;
    generated_ += tokens;
    handlers.on_end({});
  });
}

void ScriptedServer::poll(double until_seconds) {
  now_ = std::max(now_, events_.empty() ? until_seconds : std::min(until_seconds, events_.begin()->first));
  if (now_ >= script_.interrupt_at_seconds) throw Interrupted();
  if (!events_.empty() && events_.begin()->first <= now_) events_.extract(events_.begin()).mapped()();
}

}  // namespace moat::test

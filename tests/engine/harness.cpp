#include "engine/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <latch>
#include <thread>

#include "backend/cpu/backend.h"
#include "base/error.h"
#include "ops/reference/host_device.h"
#include "support/scrambled_grammar.h"

namespace moat::test {
namespace {

class ReplayedWork final : public Graph {
 public:
  explicit ReplayedWork(std::function<void()> work) : work_(std::move(work)) {}
  void replay() override { work_(); }

 private:
  std::function<void()> work_;
};

class GpuLikeDevice final : public HostDevice {
 public:
  explicit GpuLikeDevice(const DeviceInfo& info) : HostDevice(info) {}

  DeviceInfo info() const override {
    DeviceInfo info = HostDevice::info();
    info.is_gpu = true;
    info.total_bytes = info.free_bytes = 8 * kGiB;
    return info;
  }

  Buffer allocate(int64_t bytes) override {
    ensure(std::this_thread::get_id() == starting_thread_, "memory was allocated while serving");
    Buffer buffer = HostDevice::allocate(bytes);
    std::memset(buffer.data(), 0xff, bytes);
    return buffer;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    return std::make_unique<ReplayedWork>(work);
  }

 private:
  std::thread::id starting_thread_ = std::this_thread::get_id();
};

template <typename T>
void append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Backend make_gpu_like_backend() {
  Backend backend = make_cpu_backend(1);
  backend.device = std::make_unique<GpuLikeDevice>(backend.device->info());
  backend.make_host = [](double /*thread_share*/) { return make_cpu_backend(1); };
  return backend;
}

EngineOptions nano_options() {
  return {.model_path = kNanoPath,
          .max_context = 1024,
          .max_running = 6,
          .max_prefill_rows = 200,
          .max_cache_tokens = 4096};
}

Request text_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt) {
  const std::string text = read_file("conformance/prompts.txt").substr(excerpt * 311, prompt_tokens);
  return {
      .prompt = {text.begin(), text.end()}, .max_tokens = max_tokens, .sampler = {.temperature = 0, .top_logprobs = 1}};
}

std::vector<Update> generate(Generator& engine, const std::vector<Request>& requests) {
  std::vector<Update> wholes(requests.size());
  const auto unfinished = std::make_shared<std::latch>(std::ssize(requests));
  for (size_t i = 0; i < requests.size(); ++i) {
    engine.submit(requests[i], [&whole = wholes[i], unfinished](const Update& update) {
      append(whole.tokens, update.tokens);
      append(whole.scores, update.scores);
      append(whole.prompt_scores, update.prompt_scores);
      whole.cached_tokens = update.cached_tokens;
      whole.finish = update.finish;
      if (update.finish) unfinished->count_down();
    });
  }
  unfinished->wait();
  return wholes;
}

double mean_gap(std::span<const TokenScore> left, std::span<const TokenScore> right) {
  if (left.size() != right.size()) return INFINITY;
  double sum = 0;
  for (size_t i = 0; i < left.size(); ++i) sum += std::abs(left[i].logprob - right[i].logprob);
  return sum / static_cast<double>(left.size());
}

std::vector<TokenScore> score_prompt(Generator& engine, std::vector<TokenId> prompt) {
  return generate(engine, {.prompt = std::move(prompt), .sampler = {.top_logprobs = 1}, .scores_prompt = true})
      .prompt_scores;
}

double gap_to_prefill(Generator& engine, const Request& request, const Update& output) {
  std::vector<TokenId> tokens = request.prompt;
  tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
  const std::vector<TokenScore> scores = score_prompt(engine, tokens);
  return mean_gap(std::span(scores).last(output.tokens.size()), output.scores);
}

Request sampled_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt) {
  Request request = text_request(prompt_tokens, max_tokens, excerpt);
  request.sampler.temperature = 1;
  request.sampler.seed = excerpt;
  return request;
}

Request masked_request(int32_t prompt_tokens, int32_t max_tokens, int32_t excerpt) {
  constexpr int32_t kNanoVocabulary = 512;
  Request request = text_request(prompt_tokens, max_tokens, excerpt);
  request.sampler.top_logprobs = kMaxTopLogprobs;
  request.grammar = std::make_shared<ScrambledGrammar>(kNanoVocabulary);
  return request;
}

int32_t count_forced_tokens(const Request& request, const Update& output) {
  ensure(output.finish == FinishReason::kLength, "a masked request failed");
  const std::unique_ptr<Matcher> matcher = request.grammar->start();
  int32_t forced = 0;
  for (size_t i = 0; i < output.tokens.size(); ++i) {
    const auto& ranked = output.scores[i].top_tokens;
    const TokenMask mask = matcher->next_mask();
    const TokenId* best = std::ranges::find_if(ranked, [&](TokenId token) { return allows(mask, token); });
    ensure(best != std::end(ranked) && *best == output.tokens[i], "token {} is not the best allowed", i);
    matcher->accept(*best);
    forced += *best != ranked[0] ? 1 : 0;
  }
  return forced;
}

}  // namespace moat::test

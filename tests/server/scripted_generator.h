#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <string_view>

#include "server/served_model.h"

namespace moat::test {

// k3-nano's tokens below 256 are bytes.
inline constexpr TokenId kEndOfMessage = 258;
inline constexpr int32_t kVocabSize = 512;
inline constexpr int32_t kContext = 4096;
// Only a broken test waits this long.
inline constexpr auto kPatience = std::chrono::seconds(20);

const TextModel& nano_text();

// The tokens of `text`, in which { } | $ stand for OPEN, CLOSE, SEP and EOM, and ~ for a byte that is never UTF-8.
std::vector<TokenId> script(std::string_view text);

// The updates that an engine would send if the model wrote `tokens` in steps of these sizes, the last size repeating.
// Token t scores -t / 8, and its rivals are 1, 2 and so on. `ending` ends a script that meets no stop or limit.
std::vector<Update> play(const Request& request, const std::vector<TokenId>& tokens, const std::vector<int>& steps,
                         std::optional<FinishReason> ending = std::nullopt);

// Plays one script to every request, at once. A request that the script does not end stays open.
class ScriptedGenerator final : public Generator {
 public:
  const ModelInfo& model() const override { return info; }
  RequestId submit(Request request, Listener listener) override;
  void cancel(RequestId id) override;
  EngineStats stats() const override;
  std::vector<RequestStatus> list_requests() const override { return {}; }
  void flush_cache(std::function<void(int64_t)> done) override { done(0); }

  void set_stats(const EngineStats& stats);
  // Requests are numbered from 0 in order of arrival. These wait for what they ask about.
  Request request(size_t number);
  void send(size_t number, Update update);
  bool is_cancelled_soon(size_t number);
  bool is_cancelled(size_t number) const;
  size_t requests() const;

  // To be set while no request is arriving.
  ModelInfo info{.vocab_size = kVocabSize, .max_context = kContext, .eos_tokens = {kEndOfMessage}};
  std::vector<TokenId> tokens;
  std::vector<int> steps = {1};
  std::optional<FinishReason> ending;
  int32_t cached_tokens = 0;

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Request> requests_;
  std::vector<Listener> listeners_;
  std::set<RequestId> cancelled_;
  EngineStats stats_;
};

}  // namespace moat::test

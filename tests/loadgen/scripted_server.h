#pragma once

#include <map>
#include <optional>
#include <vector>

#include "loadgen/transport.h"

namespace moat::test {

// How a server streams a chat. Its tokenizer has five bytes a token, and its template adds 20 tokens.
struct Script {
  double first_token_seconds = 0.2;
  double step_seconds = 0.01;
  double step_seconds_per_user = 0;  // for each request that is open when this one arrives
  int tokens_a_step = 1;
  int reasoning_tokens = 0;
  int most_tokens = INT32_MAX;
  bool sends_usage = true;
  bool refuses_extensions = false;
  double cached_share = 0;
  int refuse_every = 0;  // with a 429
  double busy_share = 0;
  double interrupt_at_seconds = 1e30;
  std::map<std::string, std::string> pages;  // by path
};

// A server and its network in virtual time, so that timings are exact and take none.
class ScriptedServer final : public loadgen::Transport {
 public:
  struct Seen {
    double seconds;
    std::string prompt;  // all the messages' text
    int max_tokens;
    int open;  // this one included
  };

  explicit ScriptedServer(Script script = {}) : script_(std::move(script)) {}

  double now_seconds() const override { return now_; }
  double busy_seconds() const override { return now_ * script_.busy_share; }
  void start(loadgen::HttpRequest request, loadgen::HttpHandlers handlers) override;
  void poll(double until_seconds) override;
  void abandon_all() override { events_.clear(); }

  size_t probe_bytes() const { return seen_.at(1).prompt.size(); }
  // After the two with which a client learns how tokens are counted.
  std::vector<Seen> requests() const { return {seen_.begin() + 2, seen_.end()}; }

 private:
  void get(const std::string& path, const loadgen::HttpHandlers& handlers);
  void stream(int prompt_tokens, int tokens, const loadgen::HttpHandlers& handlers);

  Script script_;
  double now_ = 0;
  std::multimap<double, std::function<void()>> events_;
  std::vector<Seen> seen_;
  int open_ = 0;
  int64_t generated_ = 0;
};

}  // namespace moat::test

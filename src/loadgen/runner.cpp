#include "loadgen/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <queue>

namespace moat::loadgen {
namespace {

constexpr double kTickSeconds = 1;
// Sends wait for a poll after this many, so that a burst of them does not delay the timing of replies.
constexpr int kSendsBetweenPolls = 16;

class Runner {
 public:
  Runner(const Endpoint& endpoint, const Dialect& dialect, const RunPlan& plan)
      : endpoint_(endpoint),
        transport_(endpoint.transport()),
        dialect_(dialect),
        plan_(plan),
        users_(plan.sessions.size()) {}

  RunRecord run(const Progress& progress) {
    record_.started = tick_seconds_ = transport_.now_seconds();
    tick_busy_seconds_ = transport_.busy_seconds();
    for (; next_session_ < std::min<size_t>(users_.size(), plan_.concurrency.value_or(INT32_MAX)); ++next_session_) {
      due_.emplace(record_.started + (plan_.concurrency ? 0 : plan_.sessions[next_session_].arrival_seconds),
                   next_session_);
    }
    try {
      while (open_ > 0 || !due_.empty()) {
        send_due();
        transport_.poll(std::min(due_.empty() ? HUGE_VAL : due_.top().first, tick_seconds_ + kTickSeconds));
        if (transport_.now_seconds() >= tick_seconds_ + kTickSeconds) tick(progress);
      }
    } catch (const Interrupted&) {
      transport_.abandon_all();
      record_.was_interrupted = true;
    }
    record_.ended = transport_.now_seconds();
    record_.mean_lateness_seconds = lateness_seconds_ / std::max(sent_, 1);
    progress("");
    return std::move(record_);
  }

 private:
  struct User {
    Dialogue dialogue;
    size_t turns_sent = 0;
    ReplyStream reply{{}};
  };
  using Due = std::pair<double, size_t>;  // when, and which session

  void send_due() {
    for (int i = 0; i < kSendsBetweenPolls && !due_.empty() && due_.top().first <= transport_.now_seconds(); ++i) {
      const auto [when, session] = due_.top();
      due_.pop();
      lateness_seconds_ += send(session) - when;
    }
  }

  // Returns when it was sent.
  double send(size_t session) {
    std::unique_ptr<User>& user = users_[session];
    if (!user) user = std::make_unique<User>(User{Dialogue(dialect_, salt_)});
    Outcome asked = user->dialogue.add_turn(plan_.sessions[session].turns[user->turns_sent++]);
    HttpRequest request = endpoint_.request(dialect_.path(), user->dialogue.body(asked.wanted_output_tokens));
    asked.sent = transport_.now_seconds();
    if (user->turns_sent == 1) record_.last_session_started = asked.sent;
    user->reply = ReplyStream(asked);
    ++open_;
    ++sent_;
    transport_.start(std::move(request),
                     {[this, &user](std::string_view data) { user->reply.push(data, transport_.now_seconds()); },
                      [this, session](const Failure& failure) { end(session, failure); }});
    return asked.sent;
  }

  void end(size_t session, const Failure& failure) {
    User& user = *users_[session];
    const double now = transport_.now_seconds();
    user.reply.finish(failure, now);
    const Outcome& outcome = record_.outcomes.emplace_back(user.reply.outcome());
    --open_;
    if (outcome.failure) {
      ++failed_;
    } else if (user.turns_sent < plan_.sessions[session].turns.size()) {
      user.dialogue.add_reply(user.reply.text());
      due_.emplace(now + plan_.think_seconds, session);
      return;
    }
    users_[session].reset();
    ++sessions_ended_;
    if (next_session_ < users_.size()) due_.emplace(now, next_session_++);
  }

  void tick(const Progress& progress) {
    const double now = transport_.now_seconds();
    const double busy = transport_.busy_seconds();
    record_.peak_busy_share = std::max(record_.peak_busy_share, (busy - tick_busy_seconds_) / (now - tick_seconds_));
    tick_seconds_ = now;
    tick_busy_seconds_ = busy;
    progress(fmt::format("{}: {} of {} done, {} open, {} failed, {:.0f} s", plan_.label, sessions_ended_, users_.size(),
                         open_, failed_, now - record_.started));
  }

  const Endpoint& endpoint_;
  Transport& transport_;
  const Dialect& dialect_;
  const RunPlan& plan_;
  const uint64_t salt_ = fresh_salt();  // so that no run finds another's prompts cached
  std::vector<std::unique_ptr<User>> users_;
  std::priority_queue<Due, std::vector<Due>, std::greater<>> due_;
  size_t next_session_ = 0;
  int sent_ = 0;
  int open_ = 0;
  int failed_ = 0;
  int sessions_ended_ = 0;
  double lateness_seconds_ = 0;
  double tick_seconds_ = 0;
  double tick_busy_seconds_ = 0;
  RunRecord record_;
};

}  // namespace

RunRecord run_sessions(const Endpoint& endpoint, const Dialect& dialect, const RunPlan& plan,
                       const Progress& progress) {
  return Runner(endpoint, dialect, plan).run(progress);
}

}  // namespace moat::loadgen

#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "server/http/listener.h"
#include "server/job_runner.h"
#include "server/openai/call.h"
#include "server/work_queue.h"

namespace moat {

// Answers every route. Those with a body are handled on worker threads, so that none holds up the network.
class Routes final : public http::Handler {
 public:
  Routes();
  ~Routes() override;

  // Once. Until then, routes that need the model answer 503.
  void attach(ServedModel model);
  void refuse_new_requests() { is_draining_ = true; }
  void fail_running_requests();
  // Once. Fails /health and every request, for a cause that the engine may be too stuck to see.
  void fail(std::string reason);

  void handle(http::Request request, std::shared_ptr<http::Responder> responder) override;
  http::Response refusal(int status, std::string_view reason) const override;

 private:
  struct Loaded;
  struct Exchange {
    std::string body;
    std::shared_ptr<http::Responder> responder;
    JobRunner::Clock::time_point arrival;
  };
  using Route = void (Routes::*)(const Exchange&);

  static Route find_route(const http::Request& request);
  void run(Route route, const Exchange& exchange);

  void health(const Exchange& exchange);
  void metrics(const Exchange& exchange);
  void models(const Exchange& exchange);
  void server_info(const Exchange& exchange);
  void chat(const Exchange& exchange);
  void complete(const Exchange& exchange);
  void tokenize(const Exchange& exchange);
  void detokenize(const Exchange& exchange);

  // Throws an ApiError unless requests can be served.
  Loaded& ready() const;
  void generate(const Exchange& exchange, openai::Call (*read)(std::string_view, const ServedModel&));

  std::unique_ptr<Loaded> loaded_;
  std::atomic<bool> is_loaded_ = false;
  std::atomic<bool> is_draining_ = false;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;
  // Apart, so that a short request never waits for a long prompt to be tokenised.
  WorkQueue short_bodies_{2};
  WorkQueue long_bodies_{2};
};

}  // namespace moat

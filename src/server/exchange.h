#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/http/message.h"
#include "server/job.h"
#include "server/reply_sink.h"

namespace moat {

class Service;
struct RequestRecord;

// One request, as its route sees it.
class Exchange {
 public:
  Exchange(Service& service, std::shared_ptr<RequestRecord> record, http::Body body,
           std::shared_ptr<http::Responder> responder)
      : service_(service), record_(std::move(record)), body_(std::move(body)), responder_(std::move(responder)) {}

  // Unique, and the same in the reply and the log.
  const std::string& id() const;
  std::string_view path() const;
  std::string_view body() const { return body_.bytes; }
  const std::shared_ptr<http::Responder>& responder() const { return responder_; }
  Service& service() const { return service_; }
  // Throws an ApiError unless requests can be served.
  const ServedModel& model() const;

  void respond(const http::Response& response) const;
  // The same, for any thread to call once the exchange has gone.
  std::function<void(const http::Response&)> respond_later() const;

  // Runs a job that has passed check_job, or throws an ApiError if the queue is full. `make_sink` is called at once,
  // and only if the job is admitted.
  void generate(std::shared_ptr<const Job> job, const std::function<std::unique_ptr<ReplySink>()>& make_sink) const;

 private:
  Service& service_;
  std::shared_ptr<RequestRecord> record_;
  http::Body body_;
  std::shared_ptr<http::Responder> responder_;
};

}  // namespace moat

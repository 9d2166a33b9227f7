#include "server/exchange.h"

#include "base/units.h"
#include "server/request_record.h"
#include "server/service.h"

namespace moat {
namespace {

// About what a delta adds to a reply, in any API.
int64_t estimate_bytes(const ChoiceDelta& delta, int32_t top_logprobs) {
  constexpr int64_t kBytesPerToken = 8;
  constexpr int64_t kBytesPerLogprob = 80;
  int64_t bytes =
      std::ssize(delta.tokens) * kBytesPerToken + std::ssize(delta.scores) * (1 + top_logprobs) * kBytesPerLogprob;
  for (const ReplyEvent& event : delta.events) bytes += std::ssize(event.text);
  return bytes;
}

// Does for a reply what every API would have to: fills in its record, gives back its place, and bounds its size.
class WatchedReply final : public ReplySink {
 public:
  WatchedReply(std::unique_ptr<ReplySink> sink, std::shared_ptr<RequestRecord> record, QueuePlace place,
               int32_t top_logprobs, int64_t max_bytes)
      : sink_(std::move(sink)),
        record_(std::move(record)),
        place_(std::move(place)),
        top_logprobs_(top_logprobs),
        max_bytes_(max_bytes) {}

  void add(int32_t choice, const ChoiceDelta& delta, const Usage& so_far) override {
    record_->usage = so_far;
    if (!record_->first_token_seconds && !delta.tokens.empty()) record_->first_token_seconds = record_->age_seconds();
    if (delta.finish) place_.sequences.set(place_.sequences.amount() - 1);
    bytes_ += estimate_bytes(delta, top_logprobs_);
    if (bytes_ > max_bytes_) {
      throw ApiError(400,
                     fmt::format("The reply grew past {}, the limit for one that is not streamed; set stream to true",
                                 format_bytes(max_bytes_)),
                     "stream", "reply_too_large");
    }
    sink_->add(choice, delta, so_far);
  }

  void finish(const Usage& usage) override {
    record_->status = 200;
    record_->usage = usage;
    place_.prompt_tokens.set(0);
    sink_->finish(usage);
  }

  void fail(const ApiError& error) override {
    record_->set_error(error);
    place_.sequences.set(0);
    place_.prompt_tokens.set(0);
    sink_->fail(error);
  }

 private:
  std::unique_ptr<ReplySink> sink_;
  std::shared_ptr<RequestRecord> record_;
  QueuePlace place_;
  int32_t top_logprobs_;
  int64_t max_bytes_;
  int64_t bytes_ = 0;
};

}  // namespace

const std::string& Exchange::id() const { return record_->label.id; }

std::string_view Exchange::path() const { return record_->label.route; }

const ServedModel& Exchange::model() const { return service_.ready().model; }

void Exchange::respond(const http::Response& response) const { respond_later()(response); }

std::function<void(const http::Response&)> Exchange::respond_later() const {
  return [record = record_, responder = responder_](const http::Response& response) {
    record->status = response.status;
    responder->respond(response);
  };
}

void Exchange::generate(std::shared_ptr<const Job> job,
                        const std::function<std::unique_ptr<ReplySink>()>& make_sink) const {
  JobRunner& runner = service_.ready().runner;
  QueuePlace place = service_.take_place(*job);
  const int32_t top_logprobs = job->sampler.top_logprobs;
  const auto make_watched_sink = [&] {
    std::unique_ptr<ReplySink> sink = make_sink();
    const int64_t max_bytes = responder_->is_stream() ? INT64_MAX : service_.limits().max_whole_reply_bytes;
    return std::make_unique<WatchedReply>(std::move(sink), record_, std::move(place), top_logprobs, max_bytes);
  };
  const auto job_id = runner.start(std::move(job), make_watched_sink, record_->arrival, record_->label);
  responder_->on_disconnect([&runner, job_id] { runner.cancel(job_id); });
}

}  // namespace moat

#include "server/block_reply.h"

#include <fmt/format.h>  // Clang cannot link to the format_to in a library that GCC built

#include <iterator>
#include <utility>

#include "text/json.h"

namespace moat {
namespace {

using Kind = ReplyBlock::Kind;

bool is_json_object(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && text[start] == '{' && is_valid_json(text);
}

class BlockSink final : public ReplySink {
 public:
  BlockSink(std::unique_ptr<BlockWriter> writer, bool streams, std::shared_ptr<http::Responder> responder)
      : writer_(std::move(writer)), streams_(streams), responder_(std::move(responder)) {
    if (!streams_) return;
    responder_->begin_events();
    writer_->begin(events_);
    flush();
  }

  void add(int32_t /*choice*/, const ChoiceDelta& delta, const Usage& so_far) override {
    reply_.usage = so_far;
    reply_.reasoning_tokens += delta.reasoning_tokens;
    for (const ReplyEvent& event : delta.events) apply(event);
    reply_.finish = delta.finish;
    reply_.stop_string = delta.stop_string;
    flush();
  }

  void finish(const Usage& usage) override {
    reply_.usage = usage;
    close(reply_.finish == Finish::kLength);
    if (!streams_) return responder_->respond({.body = writer_->whole(reply_)});
    writer_->end(reply_, events_);
    responder_->end_events(events_.take());
  }

  void fail(const ApiError& error) override {
    if (!streams_) return responder_->respond(writer_->whole_error(error));
    // The open block gets no closing event, which a client would take as leave to act on it.
    if (has_open_block_) reply_.blocks.back().is_cut_off = true;
    writer_->fail(reply_, error, events_);
    responder_->end_events(events_.take());
  }

 private:
  void apply(const ReplyEvent& event) {
    switch (event.kind) {
      case ReplyEvent::Kind::kReasoning:
        return extend(Kind::kReasoning, event.text);
      case ReplyEvent::Kind::kContent:
        return extend(Kind::kText, event.text);
      case ReplyEvent::Kind::kCallStart:
        return open({.kind = Kind::kCall, .call_id = event.call_id, .tool = event.text});
      case ReplyEvent::Kind::kCallArguments:
        return extend(Kind::kCall, event.text);
      case ReplyEvent::Kind::kCallEnd:
        return close(false);
    }
  }

  void open(ReplyBlock block) {
    close(false);
    reply_.blocks.push_back(std::move(block));
    has_open_block_ = true;
    if (streams_) writer_->open_block(reply_, events_);
  }

  void extend(Kind kind, std::string_view text) {
    if (!has_open_block_ || reply_.blocks.back().kind != kind) open({.kind = kind});
    reply_.blocks.back().text += text;
    if (streams_) writer_->extend_block(reply_, text, events_);
  }

  void close(bool is_out_of_tokens) {
    if (!std::exchange(has_open_block_, false)) return;
    ReplyBlock& block = reply_.blocks.back();
    block.is_cut_off = block.kind == Kind::kCall ? !is_json_object(block.text) : is_out_of_tokens;
    if (streams_) writer_->close_block(reply_, events_);
  }

  void flush() {
    if (const std::string text = events_.take(); !text.empty()) responder_->send_events(text);
  }

  std::unique_ptr<BlockWriter> writer_;
  bool streams_;
  std::shared_ptr<http::Responder> responder_;
  BlockReply reply_;
  bool has_open_block_ = false;
  NamedEvents events_;
};

}  // namespace

void NamedEvents::add(std::string_view type, std::string_view members) {
  fmt::format_to(std::back_inserter(text_), "event: {0}\ndata: {{\"type\":\"{0}\"{1}{2}}}\n\n", type,
                 members.empty() ? "" : ",", members);
}

std::string NamedEvents::take() { return std::exchange(text_, {}); }

std::unique_ptr<ReplySink> make_block_sink(std::unique_ptr<BlockWriter> writer, bool streams,
                                           std::shared_ptr<http::Responder> responder) {
  return std::make_unique<BlockSink>(std::move(writer), streams, std::move(responder));
}

}  // namespace moat

#pragma once

#include <mutex>
#include <string>

#include "server/http/message.h"

namespace moat::http {

struct Framing {
  bool keep_alive = true;
  bool has_chunks = true;  // false for HTTP/1.0, where closing the connection ends a stream
  bool has_body = true;    // false for HEAD
  std::string fields;      // for the head, whatever the response
};

// One response's bytes, on their way from the threads that make them to the thread that writes them. What piles up
// during a write leaves in the next one.
class Outbox final : public Responder {
 public:
  enum class State { kOpen, kComplete, kClosed };

  // `wake` is called when there is news for take(), and never after close(). A stream that falls `max_backlog_bytes`
  // behind is closed.
  Outbox(Framing framing, size_t max_backlog_bytes, std::function<void()> wake);

  void respond(const Response& response) override;
  void begin_events() override;
  void send_events(std::string_view events) override;
  void end_events(std::string_view last_events) override;
  void on_disconnect(std::function<void()> callback) override;
  bool is_open() const override;
  bool is_stream() const override;

  // Replaces `bytes` with what is waiting.
  State take(std::string& bytes);
  // Sends a comment, if a stream is open, so that proxies do not take a long prefill for a dead server.
  void send_heartbeat();
  void close();
  bool has_overflowed() const;

 private:
  void append_head(int status, std::string_view content_type, std::string_view more_fields);
  void append_chunk(std::string_view bytes);
  void wake_writer();

  const Framing framing_;
  const size_t max_backlog_bytes_;
  const std::function<void()> wake_;

  mutable std::mutex mutex_;
  State state_ = State::kOpen;
  bool is_stream_ = false;
  bool is_wake_due_ = false;
  bool has_overflowed_ = false;
  std::string pending_;
  std::function<void()> on_disconnect_;
};

}  // namespace moat::http

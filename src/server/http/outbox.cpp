#include "server/http/outbox.h"

#include <fmt/format.h>  // Clang cannot link to the format_to in a library that GCC built

#include <iterator>
#include <utility>

namespace moat::http {
namespace {

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200:
      return "OK";
    case 400:
      return "Bad Request";
    case 401:
      return "Unauthorized";
    case 403:
      return "Forbidden";
    case 404:
      return "Not Found";
    case 405:
      return "Method Not Allowed";
    case 409:
      return "Conflict";
    case 413:
      return "Content Too Large";
    case 429:
      return "Too Many Requests";
    case 431:
      return "Request Header Fields Too Large";
    case 503:
      return "Service Unavailable";
    default:
      return "Error";
  }
}

}  // namespace

Outbox::Outbox(Framing framing, size_t max_backlog_bytes, std::function<void()> wake)
    : framing_(std::move(framing)), max_backlog_bytes_(max_backlog_bytes), wake_(std::move(wake)) {}

void Outbox::respond(const Response& response) {
  std::unique_lock lock(mutex_);
  if (state_ != State::kOpen) return;
  if (is_stream_) {  // too late for a head, so the stream is broken off
    lock.unlock();
    close();
    return;
  }
  append_head(response.status, response.content_type,
              fmt::format("Content-Length: {}\r\n{}", response.body.size(), response.fields));
  if (framing_.has_body) pending_ += response.body;
  state_ = State::kComplete;
  wake_writer();
}

void Outbox::begin_events() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kOpen) return;
  append_head(200, "text/event-stream; charset=utf-8",
              fmt::format("Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n{}",
                          framing_.has_chunks ? "Transfer-Encoding: chunked\r\n" : ""));
  is_stream_ = true;
  wake_writer();
}

void Outbox::send_events(std::string_view events) {
  std::unique_lock lock(mutex_);
  if (state_ != State::kOpen) return;
  if (pending_.size() > max_backlog_bytes_) {
    has_overflowed_ = true;
    lock.unlock();
    close();
    return;
  }
  append_chunk(events);
  wake_writer();
}

void Outbox::end_events(std::string_view last_events) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kOpen) return;
  append_chunk(last_events);
  if (framing_.has_chunks) pending_ += "0\r\n\r\n";
  state_ = State::kComplete;
  wake_writer();
}

void Outbox::on_disconnect(std::function<void()> callback) {
  std::unique_lock lock(mutex_);
  if (state_ == State::kOpen) {
    on_disconnect_ = std::move(callback);
  } else if (state_ == State::kClosed) {
    lock.unlock();
    callback();
  }
}

bool Outbox::is_open() const {
  const std::lock_guard lock(mutex_);
  return state_ == State::kOpen;
}

bool Outbox::is_stream() const {
  const std::lock_guard lock(mutex_);
  return is_stream_;
}

bool Outbox::has_overflowed() const {
  const std::lock_guard lock(mutex_);
  return has_overflowed_;
}

Outbox::State Outbox::take(std::string& bytes) {
  bytes.clear();
  const std::lock_guard lock(mutex_);
  bytes.swap(pending_);
  is_wake_due_ = false;
  return state_;
}

void Outbox::send_heartbeat() {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kOpen || !is_stream_ || !pending_.empty()) return;
  append_chunk(": keep-alive\n\n");
  wake_writer();
}

void Outbox::close() {
  std::unique_lock lock(mutex_);
  const bool was_open = std::exchange(state_, State::kClosed) == State::kOpen;
  const auto callback = std::exchange(on_disconnect_, nullptr);
  std::string().swap(pending_);
  if (!was_open) return;
  wake_writer();
  lock.unlock();
  if (callback) callback();
}

void Outbox::append_head(int status, std::string_view content_type, std::string_view more_fields) {
  fmt::format_to(std::back_inserter(pending_), "HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}{}Connection: {}\r\n\r\n",
                 status, reason_phrase(status), content_type, more_fields, framing_.fields,
                 framing_.keep_alive ? "keep-alive" : "close");
}

void Outbox::append_chunk(std::string_view bytes) {
  if (bytes.empty()) return;  // an empty chunk would end the stream
  if (framing_.has_chunks) fmt::format_to(std::back_inserter(pending_), "{:x}\r\n", bytes.size());
  pending_ += bytes;
  if (framing_.has_chunks) pending_ += "\r\n";
}

void Outbox::wake_writer() {
  if (!std::exchange(is_wake_due_, true)) wake_();
}

}  // namespace moat::http

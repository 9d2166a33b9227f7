#pragma once

#include "loadgen/reply_stream.h"
#include "loadgen/workload.h"

namespace moat::loadgen {

// How to write requests for one server.
struct Dialect {
  Api api = Api::kChat;
  std::string model;
  std::optional<double> temperature;
  bool has_extensions = true;  // ignore_eos, and usage in every chunk
  int32_t vocabulary = 0;
  // Of made-up text, as the server's usage counts it.
  double bytes_per_token = 4;
  int32_t template_tokens = 0;

  const char* path() const { return api == Api::kChat ? "/chat/completions" : "/completions"; }
};

// A session's prompt, as it grows.
class Dialogue {
 public:
  // Made-up text depends on `salt`.
  Dialogue(const Dialect& dialect, uint64_t salt) : dialect_(dialect), salt_(salt) {}

  // Returns what the request asks for.
  Outcome add_turn(const Turn& turn);
  void add_reply(const ReplyText& reply);

  // A request to stream. It asks for exactly `output_tokens`, unless `may_stop`.
  std::string body(int64_t output_tokens, bool may_stop = false) const;

 private:
  void append_item(std::string_view json);

  const Dialect& dialect_;
  uint64_t salt_;
  std::string prompt_;  // the inside of a JSON list or string
};

}  // namespace moat::loadgen

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/http/message.h"
#include "server/reply_sink.h"

// A reply as the Messages and Responses APIs see it: a list of blocks, each opened, extended and closed in turn.
namespace moat {

struct ReplyBlock {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string text;  // for a call, its arguments
  std::string call_id;
  std::string tool;
  bool is_cut_off = false;  // known once it is closed; a call that is not cut off has a JSON object as its text
};

struct BlockReply {
  std::vector<ReplyBlock> blocks;
  Usage usage;
  int64_t reasoning_tokens = 0;
  std::optional<Finish> finish;
  std::string stop_string;
};

// Server-sent events that are named, and repeat the name as their `type`.
class NamedEvents {
 public:
  // `members` are the rest of the event's JSON object.
  void add(std::string_view type, std::string_view members);
  std::string take();

 private:
  std::string text_;
};

// One API's spelling of a reply.
class BlockWriter {
 public:
  virtual ~BlockWriter() = default;

  virtual std::string whole(const BlockReply& reply) = 0;
  virtual http::Response whole_error(const ApiError& error) = 0;

  // For a stream. The block in question is the reply's last, and is empty when it opens.
  virtual void begin(NamedEvents& events) = 0;
  virtual void open_block(const BlockReply& reply, NamedEvents& events) = 0;
  virtual void extend_block(const BlockReply& reply, std::string_view text, NamedEvents& events) = 0;
  virtual void close_block(const BlockReply& reply, NamedEvents& events) = 0;
  virtual void end(const BlockReply& reply, NamedEvents& events) = 0;
  virtual void fail(const BlockReply& reply, const ApiError& error, NamedEvents& events) = 0;
};

// For a job with one choice. A stream's head is sent at once.
std::unique_ptr<ReplySink> make_block_sink(std::unique_ptr<BlockWriter> writer, bool streams,
                                           std::shared_ptr<http::Responder> responder);

}  // namespace moat

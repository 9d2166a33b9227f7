#pragma once

#include <memory>

#include "server/http/message.h"
#include "server/openai/call.h"
#include "server/reply_sink.h"

namespace moat::openai {

http::Response error_response(const ApiError& error);

// Writes a call's reply, whole or streamed; a stream's head is sent at once. `text` must outlive the sink.
std::unique_ptr<ReplySink> make_reply_sink(std::shared_ptr<const Call> call, const TextModel& text,
                                           std::shared_ptr<http::Responder> responder, std::string_view id);

}  // namespace moat::openai

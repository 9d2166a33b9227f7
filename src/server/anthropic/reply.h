#pragma once

#include <memory>
#include <string>

#include "server/anthropic/request.h"
#include "server/block_reply.h"

namespace moat::anthropic {

http::Response error_response(const ApiError& error);

std::unique_ptr<BlockWriter> make_writer(ReplyOptions options, std::string id);

}  // namespace moat::anthropic

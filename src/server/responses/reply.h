#pragma once

#include <memory>
#include <string>

#include "server/block_reply.h"
#include "server/responses/request.h"

namespace moat::responses {

std::unique_ptr<BlockWriter> make_writer(ReplyOptions options, std::string id);

}  // namespace moat::responses

#pragma once

#include "text/k3/markup.h"
#include "text/reply_shape.h"

namespace moat::k3 {

// For a prompt that leaves `channel` open.
ReplyShape shape_reply(const Markers& markers, Channel channel, const ReplyDemand& demand);

}  // namespace moat::k3

#pragma once

#include "server/openai/call.h"
#include "server/request_fields.h"

namespace moat::openai {

// Takes the fields that chat and text completions share.
Call read_common_params(Fields& body, const ServedModel& model);

}  // namespace moat::openai

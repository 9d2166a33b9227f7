#pragma once

#include "server/job.h"

namespace moat {

// What enforces a chat's response format and tool choice; null if there is nothing to enforce. It may
// take seconds. Throws an ApiError for what cannot be enforced.
std::shared_ptr<const Grammar> make_grammar(const Job& job, const ServedModel& model, const JobParams& params);

}  // namespace moat

#pragma once

#include <optional>

#include "checkpoint/draft_config.h"
#include "checkpoint/model_config.h"

namespace moat {

// Throws an InputError if the kernels cannot take these sizes, or if `ranks` does not divide them; it then names the
// numbers of ranks that would.
void check_supported(const ModelConfig& model, const std::optional<DraftConfig>& draft, int32_t ranks);

}  // namespace moat

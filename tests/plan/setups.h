#pragma once

#include <gmock/gmock.h>

#include "base/error.h"
#include "plan/models.h"
#include "plan/setup.h"

namespace moat::plan {

inline Setup setup_of(const std::string& model, std::string_view gpu, EngineKind engine, int32_t tp, int32_t pp = 1) {
  return {known_model(model), GpuCatalog().find(gpu), engine, {.tp_size = tp, .pp_size = pp}};
}

inline double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

inline auto is_refused_with(const std::string& words) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(words));
}

}  // namespace moat::plan

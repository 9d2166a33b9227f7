#pragma once

#include "plan/model_shape.h"

namespace moat::plan {

// By name, in any case, with or without its owner and a format, as in zai-org/GLM-5.2-FP8.
ModelShape known_model(const std::string& name);

// A known name, a config.json, or a folder that holds one.
ModelShape find_model(const std::string& name_or_path);

// As a release in that format would have it.
void set_precision(ModelShape& shape, Precision precision);

}  // namespace moat::plan

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/generator.h"
#include "text/text_model.h"

namespace moat {

struct ServedModel {
  std::vector<std::string> names;  // a request may use any; replies and metrics use the first by default
  std::shared_ptr<Generator> generator;
  TextModel text;

  const ModelInfo& info() const { return generator->model(); }
};

}  // namespace moat

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/generator.h"
#include "grammar/compiler.h"
#include "server/gpu_meter.h"
#include "text/text_model.h"

namespace moat {

struct ServedModel {
  std::vector<std::string> names;  // a request may use any; replies and metrics use the first by default
  std::shared_ptr<Generator> generator;
  TextModel text;
  std::map<std::string, std::string> settings;  // for /server_info
  GpuMeter gpu_meter;                           // optional
  std::shared_ptr<GrammarCompiler> grammars = make_grammar_compiler();

  const ModelInfo& info() const { return generator->model(); }
};

}  // namespace moat

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "server/http/listener.h"

namespace moat {

struct ServeOptions {
  http::ListenOptions listen;
  std::vector<std::string> model_names;
  double shutdown_seconds = 30;
  std::filesystem::path trace_file;
};

}  // namespace moat

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/log_events.h"
#include "server/http/listener.h"
#include "server/keys.h"

namespace moat {

struct ServeOptions {
  http::ListenOptions listen;
  ServiceOptions service;
  KeySources keys;  // read only where the server runs, since other ranks' hosts need not have them
  log::Format log_format = log::Format::kText;
  std::vector<std::string> model_names;
  double shutdown_seconds = 30;
  std::filesystem::path trace_file;
};

}  // namespace moat

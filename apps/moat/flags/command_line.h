#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "engine/options.h"
#include "flags/serve_options.h"
#include "server/terminal_chat.h"

namespace moat {

enum class Command { kPrint, kServe, kRun, kDoctor, kTune, kTool };
enum class DeviceChoice { kAuto, kCpu, kCuda, kHip };
enum class KernelChoice { kBest, kMma, kPortable };

struct DeviceOptions {
  DeviceChoice device = DeviceChoice::kAuto;
  int32_t threads = 0;  // 0 for every core
  KernelChoice kernels = KernelChoice::kBest;
  std::optional<std::filesystem::path> tuning_file;  // absent for the usual one, and empty for none
};

struct RankOptions {
  bool shares_gpus = false;
  bool uses_peer_memory = true;
};

// For what is given by its name on the Hugging Face hub. Each is empty by default.
struct HubOptions {
  std::string revision;
  std::string draft_revision;
  std::filesystem::path cache;
};

struct RunOptions {
  std::optional<std::string> prompt;  // a chat if absent
  bool is_raw = false;
  TerminalOptions terminal;
};

struct CommandLine {
  Command command = Command::kPrint;
  std::string text;           // for kPrint: the help or the version
  std::function<int()> tool;  // for kTool: runs it
  std::vector<std::string> warnings;
  std::map<std::string, std::string> settings;  // moat's version, and the flags that were given
  log::Level log_level = log::Level::kInfo;
  DeviceOptions device;
  RankOptions ranks;
  HubOptions hub;
  EngineOptions engine;  // its model and draft may still be names; see locate.h
  ServeOptions serve;
  RunOptions run;
};

// `arguments` leave out the program's name. Throws an InputError that names the flag at fault.
CommandLine parse_command_line(const std::vector<std::string>& arguments);

}  // namespace moat

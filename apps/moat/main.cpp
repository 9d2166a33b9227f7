#include <iostream>
#include <thread>

#include "cluster/launcher.h"
#include "commands.h"
#include "ranks.h"

namespace moat {
namespace {

int dispatch(const CommandLine& line) {
  log::set_level(line.log_level);
  log::set_format(line.serve.log_format);
  switch (line.command) {
    case Command::kServe:
      return run_on_ranks(line, serve);
    case Command::kRun:
      return run_on_ranks(line, run);
    case Command::kDoctor:
      return run_on_ranks(line, doctor);
    case Command::kTune:
      return tune(line);
    case Command::kTool:
      return line.tool();
    case Command::kPrint:
      break;
  }
  std::cout << line.text;
  return 0;
}

void report(const std::exception& error) {
  // Every rank meets the same fault in the same flags. The others wait for the launcher to end them after rank 0.
  if (cluster::launched_place().value_or(Shard{}).rank != 0) std::this_thread::sleep_for(std::chrono::seconds(5));
  std::cerr << "moat: " << error.what() << '\n';
}

}  // namespace
}  // namespace moat

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> own_arguments(argv + 1, argv + argc);
    return moat::dispatch(moat::parse_command_line(moat::cluster::adopt_parent().value_or(own_arguments)));
  } catch (const std::exception& error) {
    moat::report(error);
    return 1;
  }
}

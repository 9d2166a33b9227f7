#include <iostream>

#include "commands.h"

namespace moat {
namespace {

int dispatch(const CommandLine& line) {
  log::set_level(line.log_level);
  for (const std::string& warning : line.warnings) log::warning("{}", warning);
  switch (line.command) {
    case Command::kServe:
      return serve(line);
    case Command::kRun:
      return run(line);
    case Command::kDoctor:
      return doctor(line);
    case Command::kTool:
      return line.tool();
    case Command::kPrint:
      break;
  }
  std::cout << line.text;
  return 0;
}

}  // namespace
}  // namespace moat

int main(int argc, char** argv) {
  try {
    return moat::dispatch(moat::parse_command_line({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::cerr << "moat: " << error.what() << '\n';
    return 1;
  }
}

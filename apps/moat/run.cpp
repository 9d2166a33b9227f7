#include <unistd.h>

#include <iostream>

#include "cluster/launcher.h"
#include "commands.h"
#include "load.h"

namespace moat {

int run(const CommandLine& line, MpiCluster* cluster) {
  const ServedModel model = load_model(line, cluster);
  TerminalOptions options = line.run.terminal;
  options.has_colour = isatty(STDERR_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  TerminalChat chat(model, std::move(options), std::cout, std::cerr);
  const auto answer = [&](const std::string& text) { line.run.is_raw ? chat.complete(text) : chat.ask(text); };
  if (line.run.prompt) {
    answer(*line.run.prompt);
    return 0;
  }

  const bool is_interactive = cluster::is_input_typed();
  const auto read_turn = [&](std::string& text) {
    if (is_interactive) std::cerr << "\n> ";
    return static_cast<bool>(std::getline(std::cin, text));
  };
  if (is_interactive) std::cerr << "Type a message. Ctrl-D ends the chat.\n";
  for (std::string text; read_turn(text);) {
    try {
      if (!text.empty()) answer(text);
    } catch (const InputError& error) {
      if (!is_interactive) throw;
      std::cerr << error.what() << '\n';
    }
  }
  return 0;
}

}  // namespace moat

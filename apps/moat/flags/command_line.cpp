// The only file that includes CLI11, which is slow to compile. It splits the arguments and lays out the help; what a
// flag means is in its list (flag.h).
#include "flags/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <deque>

#include "base/error.h"
#include "flags/other_engines.h"
#include "flags/tool.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr const char* kServeExamples = R"(Examples:
  moat serve models/k3-nano --speculative-draft-model-path models/k3-nano-dspark
  moat serve DIR --tp-size 8                # eight GPUs of this node
  moat serve DIR --tp-size 8 --rehearse     # one rank of eight; DIR needs only config.json

The common flags of SGLang and vLLM also work, or say what to write instead.)";

constexpr const char* kRunExamples = R"(Examples:
  moat run models/k3-nano "What is 37 + 58?"
  moat run models/k3-nano                   # a chat; Ctrl-D ends it
  moat run models/k3-nano --raw --max-tokens 100 "def main():"

Answers go to standard output; reasoning and speed go to standard error.)";

constexpr const char* kDoctorExamples = R"(Examples:
  moat doctor
  moat doctor models/k3-nano --device cpu
  moat doctor --tp-size 8                   # also times the collectives)";

constexpr const char* kExamples = R"(Examples:
  moat serve models/k3-nano
  moat run models/k3-nano "What is 37 + 58?"
  moat serve --help)";

class Subcommand {
 public:
  Subcommand(CLI::App& app, const char* name, const char* summary, const char* examples, const char* words_name)
      : app_(app.add_subcommand(name, summary)) {
    app_->footer(examples)->allow_extras();
    app_->add_option(words_name, words_)->type_name("");
  }

  Subcommand(CLI::App& app, const Tool& tool)
      : Subcommand(app, tool.name, tool.summary, tool.examples, tool.words_name) {
    for (const Tool::Group& group : tool.groups) add(group.title, group.flags);
  }

  // For a command that loads a model.
  Subcommand(CLI::App& app, const char* name, const char* summary, const char* examples, const char* words_name,
             CommandLine& line)
      : Subcommand(app, name, summary, examples, words_name) {
    add("Model", model_flags(line));
    add("Device", device_flags(line));
    add("Parallelism", rank_flags(line));
    add("Memory and batching", memory_flags(line));
    add("Speculation", speculation_flags(line));
  }

  CLI::App& app() { return *app_; }

  // Of a flag that is given twice the last counts, so that a script's defaults can be overridden.
  void add(const char* group, std::vector<Flag> flags) {
    for (Flag& flag : flags) {
      const std::string help = flag.help;
      CLI::Option* option = flag.value_name == nullptr
                                ? app_->add_flag(flag.name, help)->disable_flag_override()
                                : app_->add_option(flag.name, CLI::callback_t{}, help)->type_name(flag.value_name);
      option->group(group)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
      flags_.emplace_back(option, std::move(flag));
    }
  }

  // Applies the flags that were given, and returns the other arguments.
  std::vector<std::string> apply() const {
    for (const std::string& extra : app_->remaining()) {
      require(extra == "--", "{} is not a flag of 'moat {}'; see 'moat {} --help'",
              quoted_excerpt(extra.substr(0, extra.find('='))), app_->get_name(), app_->get_name());
    }
    for (const auto& [option, flag] : flags_) {
      for (const std::string& value : option->results()) {
        if (flag.repeats || &value == &option->results().back()) flag.apply({flag.name, value});
      }
    }
    return words_;
  }

  // Leaves out where the server listens and writes, which is no concern of its clients.
  std::map<std::string, std::string> settings() const {
    std::map<std::string, std::string> given = {{"version", MOAT_VERSION}};
    for (const auto& [option, flag] : flags_) {
      if (option->count() > 0 && option->get_group() != "Server") given[flag.name] = option->results().back();
    }
    return given;
  }

 private:
  CLI::App* app_;
  std::vector<std::string> words_;
  std::vector<std::pair<CLI::Option*, Flag>> flags_;
};

void assign_words(std::vector<std::string> words, CommandLine& line) {
  auto word = words.begin();
  if (word != words.end() && line.engine.model_path.empty()) line.engine.model_path = std::move(*word++);
  if (word != words.end() && line.command == Command::kRun && !line.run.prompt) line.run.prompt = std::move(*word++);
  if (word != words.end()) {
    throw InputError("unexpected argument {}; give one model{}", quoted_excerpt(*word),
                     line.command == Command::kRun ? " and one prompt, in quotes" : "");
  }
  require(line.command == Command::kDoctor || !line.engine.model_path.empty(),
          "no model was given; name its folder, as in 'models/k3-nano'");
}

// The folder's name, and its path as typed, which is what clients of vLLM and SGLang send.
std::vector<std::string> default_model_names(const std::filesystem::path& path) {
  std::filesystem::path folder = std::filesystem::absolute(path).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  if (folder.filename() == path || folder.filename().empty()) return {path};
  return {folder.filename(), path};
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& arguments) {
  CommandLine line;
  CLI::App app("An inference server for Kimi K3.", "moat");
  app.footer(kExamples)->require_subcommand(0, 1)->allow_extras();
  app.set_version_flag("--version", std::string("moat " MOAT_VERSION));
  app.get_formatter()->column_width(42);

  Subcommand serve(app, "serve", "Serve a model over OpenAI's API", kServeExamples, "MODEL", line);
  serve.add("Server", serve_flags(line));
  serve.app()
      .add_option("--served-model-name", line.serve.model_names, "Its names in the API; the folder's by default")
      ->type_name("NAME")
      ->group("Server");
  Subcommand run(app, "run", "Answer one prompt, or chat, in the terminal", kRunExamples, "MODEL_AND_PROMPT", line);
  run.add("Reply", run_flags(line));
  Subcommand doctor(app, "doctor", "Name the device and its kernels, and check them", kDoctorExamples, "MODEL", line);

  const std::vector<Tool> tools = {bench_tool(), plan_tool(), compare_tool()};
  std::deque<Subcommand> tool_commands;
  for (const Tool& tool : tools) tool_commands.emplace_back(app, tool);
  const auto tool =
      std::ranges::find_if(tools, [&](const Tool& t) { return !arguments.empty() && arguments[0] == t.name; });

  std::vector<std::string> translated = tool == tools.end() ? translate_flags(arguments, line.warnings) : arguments;
  try {
    app.parse(std::vector(translated.rbegin(), translated.rend()));
  } catch (const CLI::CallForVersion& version) {
    return {.text = std::string(version.what()) + "\n"};
  } catch (const CLI::Success&) {
    return {.text = app.help()};
  } catch (const CLI::ParseError& error) {
    throw InputError("{}; see --help", error.what());
  }
  if (app.get_subcommands().empty() && arguments.empty()) return {.text = app.help()};
  require(!app.get_subcommands().empty() && app.get_subcommands().front()->get_name() == arguments.front(),
          "{} is not a command; start with serve, run or doctor, or see --help", quoted_excerpt(arguments.front()));
  if (tool != tools.end()) {
    std::vector<std::string> words = tool_commands[tool - tools.begin()].apply();
    for (std::string& word : app.remaining()) words.push_back(std::move(word));
    return {.command = Command::kTool, .tool = [run = tool->run, words] { return run(words); }};
  }

  line.command = serve.app().parsed() ? Command::kServe : run.app().parsed() ? Command::kRun : Command::kDoctor;
  if (line.command == Command::kRun) {
    line.log_level = log::Level::kWarning;
    line.engine.max_running = 1;
  }
  std::vector<std::string> words = (serve.app().parsed() ? serve : run.app().parsed() ? run : doctor).apply();
  for (std::string& word : app.remaining()) words.push_back(std::move(word));  // those after a late "--"
  assign_words(std::move(words), line);
  check_speculation(line);
  line.settings = serve.settings();
  if (line.command == Command::kServe && line.serve.model_names.empty()) {
    line.serve.model_names = default_model_names(line.engine.model_path);
  }
  for (std::string& name : line.serve.model_names) name = to_valid_utf8(name);
  return line;
}

}  // namespace moat

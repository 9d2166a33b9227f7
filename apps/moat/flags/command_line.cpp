// The only file that includes CLI11, which is slow to compile. It splits the arguments and lays out the help; what a
// flag means is in its list (flag.h).
#include "flags/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <deque>

#include "base/error.h"
#include "flags/config_file.h"
#include "flags/other_engines.h"
#include "flags/tool.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr const char* kServeExamples = R"(Examples:
  moat serve HuggingFaceTB/SmolLM2-135M-Instruct     # fetched from the Hugging Face hub
  moat serve k3-nano --draft-model k3-nano-dspark    # the test model that comes with moat
  moat serve /models/Kimi-K3 --tp-size 8             # eight GPUs of this node
  moat serve moonshotai/Kimi-K3 --tp-size 8 --rehearse   # one rank of eight, with no weights
  moat serve --config moat.yaml --port 8000          # flags override the file

The common flags of SGLang and vLLM also work, or say what to write instead.)";

constexpr const char* kRunExamples = R"(Examples:
  moat run HuggingFaceTB/SmolLM2-135M-Instruct       # a chat; Ctrl-D ends it
  moat run k3-nano "What is 37 + 58?"
  moat run k3-nano --raw --max-tokens 100 "def main():"

Answers go to standard output; reasoning and speed go to standard error.)";

constexpr const char* kDoctorExamples = R"(Examples:
  moat doctor
  moat doctor k3-nano --device cpu
  moat doctor --tp-size 8                   # also times the collectives
  moat doctor --config moat.yaml            # checks a server's settings)";

constexpr const char* kTuneExamples = R"(Examples:
  moat tune moonshotai/Kimi-K3 --tp-size 8  # needs one GPU, and no weights
  moat tune --config moat.yaml              # for a server's settings

'moat serve' then finds the table by itself.)";

constexpr const char* kExamples = R"(Examples:
  moat serve HuggingFaceTB/SmolLM2-135M-Instruct     # fetch a small public model, and serve it
  moat run k3-nano "What is 37 + 58?"                # the test model that comes with moat
  moat serve --config moat.yaml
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
    app_->add_option("--config", config_path_, "A YAML file of flags, which those given here override")
        ->type_name("FILE")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    add("Model", model_flags(line));
    add("Model", hub_flags(line.hub));
    add("Device", device_flags(line));
    add("Parallelism", rank_flags(line));
    add("Memory and batching", memory_flags(line));
    add("Prefix tiers", prefix_tier_flags(line.engine.prefix_tiers));
    add("Speculation", speculation_flags(line));
  }

  CLI::App& app() { return *app_; }

  // Of a flag that is given twice the last counts, so that a script's defaults can be overridden.
  void add(const char* group, std::vector<Flag> flags) {
    for (Flag& flag : flags) {
      const std::string help = flag.help;
      CLI::Option* option = flag.value_name == nullptr
                                ? app_->add_flag(flag.name, help)
                                : app_->add_option(flag.name, CLI::callback_t{}, help)->type_name(flag.value_name);
      if (flag.takes_several) option->expected(1, -1)->allow_extra_args();
      option->group(group)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
      flags_.emplace_back(option, std::move(flag));
    }
  }

  // Any command may be given a server's file, and passes over what only `server` takes.
  void read_config(const Subcommand& server, std::vector<std::string>& warnings) {
    if (app_->count("--config") == 0) return;
    config_ = read_config_entries(config_path_, warnings);
    for (const ConfigEntry& entry : config_) {
      require(takes(entry.flag) || server.takes(entry.flag), "{}: {}", entry.place, not_a_flag(entry.flag));
    }
    if (!words_.empty()) std::erase_if(config_, [](const ConfigEntry& entry) { return entry.flag == "--model-path"; });
  }

  // Applies the flags that were given, and returns the other arguments.
  std::vector<std::string> apply() const {
    for (const std::string& extra : app_->remaining()) {
      require(extra == "--", "{}", not_a_flag(extra.substr(0, extra.find('='))));
    }
    for (const auto& [option, flag] : flags_) {
      const ConfigEntry* entry = config_entry(*option, flag);
      try {
        for (const std::string& value : values(*option, flag)) flag.apply({flag.name, value});
      } catch (const InputError& error) {
        if (entry == nullptr) throw;
        throw InputError("{}: {}", entry->place, error.what());
      }
    }
    return words_;
  }

  // Leaves out where the server listens and writes, which is no concern of its clients.
  std::map<std::string, std::string> settings() const {
    std::map<std::string, std::string> given = {{"version", MOAT_VERSION}};
    for (const auto& [option, flag] : flags_) {
      if (option->get_group() == "Server" || flag.name == std::string_view("--prefix-cache-dir")) continue;
      for (const std::string& value : values(*option, flag)) given[flag.name] = value;
    }
    return given;
  }

 private:
  bool takes(std::string_view name) const {
    return std::ranges::any_of(flags_, [&](const auto& known) { return known.second.name == name; });
  }

  std::string not_a_flag(const std::string& name) const {
    return fmt::format("{0} is not a flag of 'moat {1}'; see 'moat {1} --help'", quoted_excerpt(name),
                       app_->get_name());
  }

  // Null if the file lacks the flag or is overridden.
  const ConfigEntry* config_entry(const CLI::Option& option, const Flag& flag) const {
    const auto found = std::ranges::find(config_, std::string_view(flag.name), &ConfigEntry::flag);
    return option.count() > 0 || found == config_.end() ? nullptr : &*found;
  }

  // Those that count.
  std::vector<std::string> values(const CLI::Option& option, const Flag& flag) const {
    const ConfigEntry* entry = config_entry(option, flag);
    const std::vector<std::string>& given = entry != nullptr ? entry->values : option.results();
    if (flag.repeats || given.empty()) return given;
    const std::string value = entry != nullptr ? fmt::to_string(fmt::join(given, ",")) : given.back();
    if (flag.value_name != nullptr) return {value};
    return FlagValue(flag.name, value).boolean() ? std::vector<std::string>{"true"} : std::vector<std::string>{};
  }

  CLI::App* app_;
  std::vector<std::string> words_;
  std::vector<std::pair<CLI::Option*, Flag>> flags_;
  std::string config_path_;
  std::vector<ConfigEntry> config_;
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
          "no model was given; name its folder, k3-nano, or OWNER/NAME on the Hugging Face hub");
}

// The last part of its path or name, and all of it as typed, which is what clients of vLLM and SGLang send.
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
  serve.add("Server", guard_flags(line));
  Subcommand run(app, "run", "Answer one prompt, or chat, in the terminal", kRunExamples, "MODEL_AND_PROMPT", line);
  run.add("Reply", run_flags(line));
  Subcommand doctor(app, "doctor", "Name the device and its kernels, and check them", kDoctorExamples, "MODEL", line);
  Subcommand tune(app, "tune", "Find this GPU's fastest kernels for a model", kTuneExamples, "MODEL", line);

  const std::vector<Tool> tools = {download_tool(), bench_tool(), plan_tool(), compare_tool()};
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

  const auto [command, chosen] = serve.app().parsed()  ? std::pair(Command::kServe, &serve)
                                 : run.app().parsed()  ? std::pair(Command::kRun, &run)
                                 : tune.app().parsed() ? std::pair(Command::kTune, &tune)
                                                       : std::pair(Command::kDoctor, &doctor);
  line.command = command;
  if (line.command == Command::kRun) {
    line.log_level = log::Level::kWarning;
    line.engine.max_running = 1;
  }
  chosen->read_config(serve, line.warnings);
  std::vector<std::string> words = chosen->apply();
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

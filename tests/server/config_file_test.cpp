#include <gmock/gmock.h>

#include "base/error.h"
#include "flags/command_line.h"
#include "support/files.h"

namespace moat::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

CommandLine parse(std::string_view config, std::vector<std::string> arguments = {"serve"}) {
  const TemporaryFolder folder;
  write_file(folder.path() / "moat.yaml", config);
  arguments.insert(arguments.end(), {"--config", folder.path() / "moat.yaml"});
  return parse_command_line(arguments);
}

std::string refusal(std::string_view config) {
  try {
    parse(config);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

constexpr const char* kConfig = R"(# A comment
version: 1
model: from/file
tensor_parallel_size: 2
port: "9000"  # another
served-model-name:
  - a
  - b
enable-prefix-caching: False
enforce-eager: yes
disable-custom-all-reduce: false
enable-lora: false
rehearse: true
rehearse-acceptance: [.5, .25]
speculative-config: {model: 'd "1"', revision: "7", num_speculative_tokens: 5}
attention-backend: fa3
)";

TEST(ConfigFile, TakesEveryKindOfFlagInAnySpelling) {
  const CommandLine line = parse(kConfig);
  EXPECT_EQ(line.engine.model_path, "from/file");
  EXPECT_TRUE(line.engine.tp_size == 2 && line.serve.listen.port == 9000);
  EXPECT_THAT(line.serve.model_names, ElementsAre("a", "b"));
  EXPECT_TRUE(!line.engine.prefix_cache && !line.engine.graphs && line.ranks.uses_peer_memory);
  EXPECT_THAT(line.engine.speculation.rehearsed_survival, ElementsAre(0.5F, 0.25F));
  EXPECT_EQ(line.engine.speculation.draft_path, "d \"1\"");
  EXPECT_TRUE(line.engine.speculation.max_proposals == 5 && line.hub.draft_revision == "7");
  EXPECT_THAT(line.warnings, ElementsAre(HasSubstr("line 16: Ignoring --attention-backend")));
  EXPECT_EQ(line.settings.at("--tp-size"), "2");
  EXPECT_FALSE(line.settings.contains("--port"));
}

TEST(ConfigFile, TheCommandLineOverridesIt) {
  const CommandLine line = parse(kConfig, {"serve", "m", "-tp", "4", "--served-model-name", "c",
                                           "--enable-prefix-caching", "--enforce-eager=false"});
  EXPECT_TRUE(line.engine.model_path == "m" && line.engine.tp_size == 4 && line.serve.listen.port == 9000);
  EXPECT_THAT(line.serve.model_names, ElementsAre("c"));
  EXPECT_TRUE(line.engine.prefix_cache && line.engine.graphs);
}

TEST(ConfigFile, OtherCommandsTakeAServersFile) {
  EXPECT_EQ(parse(kConfig, {"doctor"}).engine.tp_size, 2);
  EXPECT_EQ(parse(kConfig, {"run", "--prompt", "hi"}).engine.model_path, "from/file");
}

TEST(ConfigFile, MayBeSavedInAnyUsualWay) {
  using namespace std::string_view_literals;
  for (const std::string_view text : {"\xef\xbb\xbfport: 7\r\n"sv, "\xff\xfep\0o\0r\0t\0:\0 \0\x37\0"sv,
                                      "---\n--port: 7\n---\n"sv, R"({"port": 7})"sv}) {
    EXPECT_EQ(parse(text, {"serve", "m"}).serve.listen.port, 7) << text;
  }
  EXPECT_EQ(parse("# nothing\n", {"serve", "m"}).engine.model_path, "m");
}

TEST(ConfigFile, AnErrorNamesTheLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"version: 2", "reads only version 1"},
      {"prot: 1", "'--prot' is not a flag"},
      {"temperature: 0", "not a flag of 'moat serve'"},
      {"port: 65536", "--port must be an integer"},
      {"port: [1, 2]", "--port must be an integer"},
      {"port:", "a value is missing"},
      {"rehearse: perhaps", "true or false"},
      {"rehearse-stage: 0", "only with --rehearse"},
      {"dp-size: 2", "one server for each replica"},
      {"model-path: n", "already set at"},
      {"config: other.yaml", "cannot name another"},
      {"server: {port: 1}", "not grouped in sections"},
      {"port: [[1]]", "cannot stand here"},
      {"port: *a", "aliases"},
      {"port\u00a0: 1", "no-break space"},
      {"port=1", "not valid YAML"},
      {"host: \"open", "not valid YAML"},
      {"\tport: 1", "not valid YAML"},
      {"host: caf\xe9 ", "UTF-8"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(refusal(fmt::format("model: m\n\n{}\nthreads: 1\n", text)),
                testing::AllOf(HasSubstr("moat.yaml, line 3: "), HasSubstr(cause)))
        << text;
  }
  EXPECT_THROW(parse_command_line({"serve", "m", "--config", "docs"}), InputError);
  EXPECT_THROW(parse_command_line({"serve", "m", "--config", "no such file"}), InputError);
}

TEST(ConfigFile, AnErrorNeverShowsAKey) {
  for (const char* text : {"api-key:hunter2", "api-key=hunter2: x", "api-kye: hunter2", "api-key: [[hunter2]]"}) {
    EXPECT_THAT(refusal(text), testing::AllOf(HasSubstr("line 1: "), Not(HasSubstr("hunter2"))));
  }
}

}  // namespace
}  // namespace moat::test

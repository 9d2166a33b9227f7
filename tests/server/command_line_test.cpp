#include "flags/command_line.h"

#include <gtest/gtest.h>

#include <iterator>
#include <sstream>

#include "flags/flag.h"
#include "flags/other_engines.h"
#include "support/files.h"

namespace moat::test {
namespace {

using enum SpeculativeAlgorithm;

std::vector<std::string> words(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

CommandLine parse(std::string_view text) { return parse_command_line(words(text)); }

std::string refusal(std::string_view text) {
  try {
    parse(text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

SpeculationOptions speculation(const std::string& flags) { return parse("serve m " + flags).engine.speculation; }

TEST(CommandLine, ReadsAPublishedLaunchLine) {
  const CommandLine line = parse(
      "serve --model-path ./backend --served-model-name kimi-k3 --tensor-parallel-size 8 --max-model-len 1000000 "
      "--reasoning-parser kimi-k3 --speculative-algorithm block --draft-model RadixArk/Kimi-K3-DSpark");
  EXPECT_EQ(line.command, Command::kServe);
  EXPECT_EQ(line.engine.model_path, "./backend");
  EXPECT_EQ(line.serve.model_names, words("kimi-k3"));
  EXPECT_EQ(line.engine.tp_size, 8);
  EXPECT_EQ(line.engine.max_context, 1000000);
  EXPECT_EQ(line.engine.speculation.algorithm, kDspark);
  EXPECT_EQ(line.engine.speculation.draft_path, "RadixArk/Kimi-K3-DSpark");
  EXPECT_TRUE(line.warnings.empty());
}

TEST(CommandLine, BothEnginesSpellingsSetTheSameOptions) {
  for (const char* text :
       {"serve --model-path m --tp 2 --context-length 8192 --max-running-requests 3 --chunked-prefill-size 200 "
        "--mem-fraction-static 0.5 --kv-cache-dtype fp8_e4m3 --disable-radix-cache --disable-cuda-graph",
        "serve m -tp 2 --max_model_len=8K --max-num-seqs 3 --max-num-batched-tokens 200 "
        "--gpu-memory-utilization .5 --kv-cache-dtype fp8 --no-enable-prefix-caching --enforce-eager"}) {
    const EngineOptions engine = parse(text).engine;
    EXPECT_TRUE(engine.model_path == "m" && engine.tp_size == 2 && engine.max_context == 8192) << text;
    EXPECT_TRUE(engine.max_running == 3 && engine.max_prefill_rows == 200 && engine.memory_fraction == 0.5) << text;
    EXPECT_TRUE(engine.cache_type == CacheType::kE4m3 && !engine.prefix_cache && !engine.graphs) << text;
  }
}

TEST(CommandLine, ReadsItsOwnFlagsAndTheLastOfARepeatedOne) {
  const CommandLine line = parse(
      "serve --port 1 --port 2 models/nano/ --device cuda --kernels mma --threads 3 --load-format dummy --rehearse "
      "--rehearse-acceptance .5,.25 --max-total-tokens 2m --log-level WARNING");
  EXPECT_EQ(line.serve.listen.port, 2);
  EXPECT_EQ(line.serve.model_names, words("nano models/nano/"));
  EXPECT_TRUE(line.device.device == DeviceChoice::kCuda && line.device.kernels == KernelChoice::kMma &&
              line.device.threads == 3);
  EXPECT_TRUE(line.engine.dummy_weights && line.engine.rehearse && line.engine.max_cache_tokens == 2000000);
  EXPECT_EQ(line.engine.speculation.rehearsed_survival, (std::vector{0.5F, 0.25F}));
  EXPECT_EQ(line.log_level, log::Level::kWarning);
}

TEST(CommandLine, TheLastOfASwitchAndItsOppositeCounts) {
  EXPECT_TRUE(parse("serve m --no-enable-prefix-caching --enable-prefix-caching").engine.prefix_cache);
  EXPECT_TRUE(parse("serve m --disable-radix-cache --enable_prefix_caching").engine.prefix_cache);
  EXPECT_FALSE(parse("serve m --enable-prefix-caching --no-enable-prefix-caching").engine.prefix_cache);
  EXPECT_FALSE(parse("serve m --enable-prefix-caching=false").engine.prefix_cache);
  EXPECT_TRUE(parse("serve m --enforce-eager --no-enforce-eager").engine.graphs);
  const CommandLine line = parse("serve m --rehearse --rehearse=false --enable-lora=false");
  EXPECT_FALSE(line.engine.rehearse || line.settings.contains("--rehearse"));
}

TEST(CommandLine, ServedNamesAddUp) {
  EXPECT_EQ(parse("serve m --served-model-name a b --port 1 --served-model-name c").serve.model_names, words("a b c"));
  EXPECT_EQ(parse("serve owner/name").serve.model_names, words("name owner/name"));
}

TEST(CommandLine, SpeculationFlagsAgreeOnWhatTheyCount) {
  for (const char* flags :
       {"--draft-model d --speculative-num-draft-tokens 6", "--draft-model d --speculative-dspark-block-size 5",
        R"(--speculative-config {"method":"dspark","model":"d","num_speculative_tokens":5})"}) {
    const SpeculationOptions options = speculation(flags);
    EXPECT_TRUE(options.algorithm == kDspark && options.draft_path == "d" && options.max_proposals == 5) << flags;
  }
  EXPECT_EQ(speculation(R"(--speculative-config {"method":"ngram"})").algorithm, kNgram);
  EXPECT_EQ(speculation("--speculative-algorithm none --draft-model d").algorithm, kOff);
  EXPECT_FALSE(speculation("--speculative-algorithm NGRAM --disable-speculative-trimming").trims);
}

TEST(CommandLine, RunTakesItsPromptAfterTheModel) {
  for (const char* text : {"run m hi", "run --model m hi", "run m --prompt hi", "run m --raw -- hi"}) {
    const CommandLine line = parse(text);
    EXPECT_TRUE(line.engine.model_path == "m" && line.run.prompt == "hi") << text;
  }
  EXPECT_EQ(parse("run m -- --tp").run.prompt, "--tp");
  EXPECT_EQ(parse("run m --prompt --a_b=c").run.prompt, "--a_b=c");
  EXPECT_EQ(parse("run m").run.prompt, std::nullopt);
  EXPECT_EQ(parse("doctor").command, Command::kDoctor);
  EXPECT_EQ(parse("tune m --tp-size 8").command, Command::kTune);
}

TEST(CommandLine, ParallelismHasTheSpellingsOfOtherEngines) {
  for (const char* text : {"serve m -tp 8 -pp 2 -dcp 4", "serve m --tp 8 --pp-size 2 --dcp-size 4",
                           "serve m --tp-size 8 --pipeline_parallel_size=2 --decode-context-parallel-size 4"}) {
    const EngineOptions engine = parse(text).engine;
    EXPECT_EQ(std::tuple(engine.tp_size, engine.pp_size, engine.dcp_size), std::tuple(8, 2, 4)) << text;
  }
  EXPECT_EQ(parse("serve m --rehearse --rehearse-link-gbps 195").engine.rehearsal.link_bits_per_second, 195e9);
}

TEST(CommandLine, KernelFlagsOfOtherEnginesAreIgnoredWithAWarning) {
  const CommandLine line =
      parse("serve --attention-backend fa3 m --trust-remote-code --page-size=64 --dp 1 --enable-torch-compile");
  EXPECT_EQ(line.engine.model_path, "m");
  ASSERT_EQ(line.warnings.size(), 2U);
  EXPECT_TRUE(line.warnings[0].starts_with("Ignoring --attention-backend"));
}

TEST(CommandLine, AnErrorIsOneLineThatNamesTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"serve", "no model"},
      {"srve m", "'srve' is not a command"},
      {"serve a b", "unexpected argument 'b'"},
      {"serve m --prot 1", "'--prot' is not a flag"},
      {"serve m --port", "--port"},
      {"serve m --port 65536", "--port must be an integer from 0 to 65535"},
      {"serve m --port 80x", "--port must be"},
      {"serve m --context-length 4294967297", "--context-length must be"},
      {"serve m --context-length 4096M", "--context-length must be"},
      {"serve m --max-running-requests 0", "--max-running-requests must be"},
      {"serve m --mem-fraction-static nan", "--mem-fraction-static must be"},
      {"serve m --kv-cache-dtype fp8_e5m2", "fp8_e4m3"},
      {"serve m --rehearse=maybe", "--rehearse must be true or false"},
      {"serve m --enable-lora=true", "merge the adapter"},
      {"serve m --dp-size 2", "one server for each replica"},
      {"serve m --nnodes 2", "mpirun --host"},
      {"serve m --dist-init-addr node1:20000", "mpirun --host"},
      {"serve m --pp-size 0", "--pp-size must be"},
      {"serve m --tp-size 1024 --pp-size 2", "at most 1024 ranks"},
      {"serve m --rehearse-link-gbps 195", "only with --rehearse"},
      {"serve m --rehearse -pp 2 --rehearse-stage 2", "--rehearse-stage must be an integer from 0 to 1"},
      {"serve m --dtype", "--dtype needs a value"},
      {"serve m --reasoning-parser glm45", "'glm45' is not supported"},
      {"serve m --speculative-algorithm EAGLE", "DSPARK"},
      {"serve m --speculative-algorithm DSPARK", "needs a draft"},
      {"serve m --speculative-config {", "--speculative-config: malformed JSON"},
      {R"(serve m --speculative-config {"method":"ngram","x":1})", "x is not supported"},
      {"serve m --draft-model d --spec-tokens 7 --speculative-num-draft-tokens 7", "both 7 and 6"},
      {"serve m --rehearse-acceptance .5", "only with --rehearse"},
      {"serve m --rehearse --rehearse-acceptance .5,.6", "never rises"},
      {"serve m --rehearse --rehearse-acceptance .5,", "each entry"},
  };
  for (const auto& [text, part] : cases) {
    const std::string message = refusal(text);
    EXPECT_TRUE(message.find(part) != std::string::npos && message.find('\n') == std::string::npos)
        << text << ": " << message;
  }
  EXPECT_EQ(refusal("serve m --api-kye=hunter2").find("hunter2"), std::string::npos);
}

TEST(CommandLine, HelpHasExamples) {
  for (const char* text : {"", "--help", "serve --help", "run -h", "doctor --help", "download --help"}) {
    EXPECT_NE(parse(text).text.find("Examples:"), std::string::npos) << text;
  }
  EXPECT_NE(parse("serve --help").text.find("--port"), std::string::npos);
}

TEST(CommandLine, EveryFlagIsDocumented) {
  const std::string page = read_file("docs/flags.md");
  CommandLine line;
  std::vector<std::string> names;
  for (const auto group :
       {model_flags, device_flags, rank_flags, memory_flags, speculation_flags, serve_flags, guard_flags, run_flags}) {
    for (const Flag& flag : group(line)) names.emplace_back(flag.name);
  }
  for (const Flag& flag : hub_flags(line.hub)) names.emplace_back(flag.name);
  for (const Flag& flag : prefix_tier_flags(line.engine.prefix_tiers)) names.emplace_back(flag.name);
  for (const OtherFlag& flag : other_engines_flags()) {
    for (std::string& name : words(flag.spellings)) names.push_back(std::move(name));
  }
  for (const std::string& name : names) EXPECT_NE(page.find("`" + name + "`"), std::string::npos) << name;
}

}  // namespace
}  // namespace moat::test

#include "base/error.h"
#include "flags/flag.h"
#include "server/fields.h"

namespace moat {
namespace {

using enum SpeculativeAlgorithm;

SpeculativeAlgorithm read_algorithm(const FlagValue& value) {
  return value.one_of<SpeculativeAlgorithm>(
      {{"DSPARK", kDspark}, {"block", kDspark}, {"NGRAM", kNgram}, {"none", kOff}});
}

void set_draft(const std::string& path, SpeculationOptions& options) {
  options.draft_path = path;
  if (options.algorithm == kOff) options.algorithm = kDspark;
}

void set_max_proposals(int64_t count, SpeculationOptions& options) {
  require(options.max_proposals.value_or(count) == count,
          "the speculation flags ask for both {} and {} proposals; give one of them", options.max_proposals.value_or(0),
          count);
  options.max_proposals = static_cast<int32_t>(count);
}

void read_vllm_config(const std::string& text, CommandLine& line) try {
  SpeculationOptions& options = line.engine.speculation;
  Fields config = Fields::parse(text, "the value");
  if (const JsonField model = config.take("model")) set_draft(model.string(), options);
  if (const JsonField revision = config.take("revision")) line.hub.draft_revision = revision.string();
  if (const JsonField method = config.take("method")) options.algorithm = read_algorithm({"method", method.string()});
  require(options.algorithm != kOff || config.take("method"), "it needs a method or a model");
  if (const auto count = config.integer("num_speculative_tokens", 1, kMaxProposals)) set_max_proposals(*count, options);
  // None of these changes the output.
  for (const char* name : {"attention_backend", "draft_sample_method", "rejection_sample_method",
                           "draft_tensor_parallel_size", "prompt_lookup_min", "prompt_lookup_max"}) {
    if (config.take(name)) line.warnings.push_back(fmt::format("Ignoring {} in --speculative-config", name));
  }
  config.refuse_rest();
} catch (const InputError& error) {
  throw InputError("--speculative-config: {}", error.what());
}

std::vector<float> read_survival(const FlagValue& list) {
  std::vector<float> survival;
  for (const FlagValue& entry : list.split_at_commas()) {
    survival.push_back(static_cast<float>(entry.number(0, 1)));
    if (survival.size() > 1 && survival.back() > survival.end()[-2]) list.expect("a list that never rises");
  }
  if (survival.size() > kMaxProposals) list.expect(fmt::format("a list of at most {}", kMaxProposals));
  return survival;
}

}  // namespace

std::vector<Flag> speculation_flags(CommandLine& line) {
  SpeculationOptions& options = line.engine.speculation;
  return {
      {"--speculative-config", "JSON", "As in vLLM: method, model, revision and num_speculative_tokens",
       [&](const FlagValue& value) { read_vllm_config(value.text(), line); }},
      {"--speculative-draft-model-path", "MODEL", "A DSpark draft's folder or name",
       [&](const FlagValue& value) { set_draft(value.text(), options); }},
      {"--speculative-draft-model-revision", "REVISION", "The draft's branch, tag or commit on the hub",
       [&](const FlagValue& value) { line.hub.draft_revision = value.text(); }},
      {"--speculative-algorithm", "NAME", "DSPARK (the default with a draft), NGRAM for prompt lookup, or none",
       [&](const FlagValue& value) { options.algorithm = read_algorithm(value); }},
      {"--num-speculative-tokens", "N", "The most proposals in a round; the draft's whole block by default",
       [&](const FlagValue& value) { set_max_proposals(value.integer(1, kMaxProposals), options); }},
      {"--speculative-num-draft-tokens", "N", "The same as SGLang counts it: the proposals and one more",
       [&](const FlagValue& value) { set_max_proposals(value.integer(2, kMaxProposals + 1) - 1, options); }},
      {"--disable-speculative-trimming", nullptr, "Verify every proposal, whatever the load",
       [&](const FlagValue&) { options.trims = false; }},
      {"--rehearse-acceptance", "LIST", "In a rehearsal, the chance that each proposal survives, as in .85,.66,.49",
       [&](const FlagValue& value) {
         require(line.engine.rehearse, "--rehearse-acceptance applies only with --rehearse");
         options.rehearsed_survival = read_survival(value);
       }},
  };
}

void check_speculation(CommandLine& line) {
  SpeculationOptions& options = line.engine.speculation;
  require(options.algorithm != kDspark || !options.draft_path.empty(),
          "DSPARK needs a draft: pass --speculative-draft-model-path DIR, or use --speculative-algorithm NGRAM");
  if (options.algorithm != kDspark && !options.draft_path.empty()) {
    line.warnings.emplace_back("Ignoring the draft model, which only DSPARK uses");
    options.draft_path.clear();
  }
  if (options.algorithm == kOff && (options.max_proposals || !options.trims || !line.hub.draft_revision.empty())) {
    line.warnings.emplace_back("Ignoring the speculation flags, since there is no --speculative-algorithm");
  }
}

}  // namespace moat

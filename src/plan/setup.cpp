#include "plan/setup.h"

#include <numeric>

#include "base/error.h"
#include "model/support.h"
#include "ops/stripes.h"

namespace moat::plan {

std::string_view engine_name(EngineKind engine) {
  return engine == EngineKind::kMoat ? "moat" : engine == EngineKind::kSglang ? "sglang" : "vllm";
}

double Setup::tokens_per_step() const {
  if (proposals == 0) return 1;
  const std::vector<float>& survival = options.speculation.rehearsed_survival;
  const auto end = survival.begin() + std::min<int64_t>(proposals, std::ssize(survival));
  return accept_length.value_or(std::accumulate(survival.begin(), end, 1.0));
}

std::string Setup::speculation() const {
  return proposals == 0 ? "none" : fmt::format("{}-{}", model.draft ? "dspark" : "mtp", proposals);
}

std::string Setup::layout() const {
  std::string text = fmt::format("TP{}", tp());
  if (pp() > 1) text += fmt::format(" PP{}", pp());
  if (dp > 1) text += fmt::format(" DP{}", dp);
  if (options.dcp_size > 1) text += fmt::format(" DCP{}", options.dcp_size);
  return proposals > 0 ? text + " " + speculation() : text;
}

void check_setup(const Setup& setup) {
  const ModelShape& model = setup.model;
  require(int64_t{setup.tp()} * setup.pp() <= kMaxGpus, "one server may have at most {} GPUs", kMaxGpus);
  require(setup.pp() <= model.layers, "PP{} is more than the model's {} layers", setup.pp(), model.layers);
  require(setup.tp() % setup.dp == 0, "DP{} must divide TP{}", setup.dp, setup.tp());
  require(setup.attention_tp() % setup.options.dcp_size == 0 && setup.options.dcp_size <= kMaxStripes,
          "DCP{} must divide the {} ranks that share attention, and be at most {}", setup.options.dcp_size,
          setup.attention_tp(), kMaxStripes);
  require(model.heads % setup.attention_tp() == 0, "TP{} does not divide the model's {} heads", setup.attention_tp(),
          model.heads);
  const int32_t most_proposals = model.draft ? model.draft->block : kMaxProposals;
  require(setup.proposals <= most_proposals, "this model's draft makes at most {} proposals", most_proposals);
  require(setup.tokens_per_step() >= 1 && setup.tokens_per_step() <= setup.proposals + 1,
          "with {} proposals, a step yields 1 to {} tokens, not {}", setup.proposals, setup.proposals + 1,
          setup.tokens_per_step());
  require(setup.host.memory_bytes || !(setup.options.expert_cache_bytes || setup.options.expert_ram_bytes),
          "to plan experts in RAM, say how much a node has with --host-memory");
  require(!setup.host.memory_bytes || setup.engine == EngineKind::kMoat, "--host-memory is planned only for moat");
  if (setup.engine != EngineKind::kMoat) return;

  require(model.kimi.has_value(), "moat's own engine is planned only for Kimi; plan {} for sglang or vllm", model.name);
  require(setup.dp == 1, "moat has no data-parallel attention; use DCP to spread the cache");
  require(setup.proposals == 0 || model.draft, "no draft is known for {}, so it cannot speculate", model.name);
  check_supported(*model.kimi, setup.proposals > 0 ? model.draft : std::nullopt, setup.tp());
}

void check_load(const Setup& setup, const Load& load) {
  require(int64_t{load.input_tokens} + load.output_tokens <= setup.model.max_context,
          "{} tokens in and {} out exceed the model's context of {}", load.input_tokens, load.output_tokens,
          setup.model.max_context);
  constexpr int64_t kMaxSimulatedTokens = 1 << 28;
  require(int64_t{load.users} * load.tokens() <= kMaxSimulatedTokens,
          "{} users of {} tokens each are too many to simulate; plan for one server's share of them", load.users,
          load.tokens());
}

}  // namespace moat::plan

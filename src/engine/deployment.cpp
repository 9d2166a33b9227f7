#include "engine/deployment.h"

#include <algorithm>

#include "base/error.h"
#include "model/support.h"

namespace moat {
namespace {

constexpr int32_t kDefaultLookupProposals = 7;

std::vector<float> rehearsed_survival(std::vector<float> survival, int32_t block) {
  const auto is_chance = [](float chance) { return chance >= 0 && chance <= 1; };
  require(std::ranges::all_of(survival, is_chance) && std::ranges::is_sorted(survival, std::greater{}),
          "--rehearse-acceptance must list chances from 0 to 1 that never rise, one for each proposal");
  survival.resize(block, 0);
  return survival;
}

}  // namespace

Deployment read_deployment(const EngineOptions& options) {
  const SpeculationOptions& speculation = options.speculation;
  Deployment deployment{
      .model = read_kimi_config(options.model_path), .shard = {0, options.tp_size}, .is_rehearsal = options.rehearse};

  if (speculation.algorithm == SpeculativeAlgorithm::kDspark) {
    require(!speculation.draft_path.empty(),
            "DSPARK needs a draft; give its folder with --speculative-draft-model-path");
    deployment.draft = read_draft_config(speculation.draft_path, deployment.model);
    if (options.rehearse) {
      deployment.rehearsed_survival = rehearsed_survival(speculation.rehearsed_survival, deployment.draft->block);
    }
  }
  check_supported(deployment.model, deployment.draft, options.tp_size);
  require(options.tp_size == 1 || options.rehearse,
          "this version runs on one device, so --tp-size {} needs --rehearse, which runs one rank with random weights",
          options.tp_size);

  if (speculation.algorithm != SpeculativeAlgorithm::kOff) {
    const int32_t most = deployment.draft ? deployment.draft->block : kMaxProposals;
    deployment.max_proposals = speculation.max_proposals.value_or(deployment.draft ? most : kDefaultLookupProposals);
    require(deployment.max_proposals >= 1 && deployment.max_proposals <= most,
            "{} proposals a round were asked for, but this drafter makes 1 to {}", deployment.max_proposals, most);
  }
  return deployment;
}

}  // namespace moat

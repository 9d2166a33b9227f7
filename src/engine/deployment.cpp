#include "engine/deployment.h"

#include <algorithm>

#include "base/error.h"
#include "model/support.h"
#include "ops/stripes.h"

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

Placement place_rank(const EngineOptions& options, int32_t layers, int32_t rank) {
  require(options.pp_size <= layers, "--pp-size {} is more than the model's {} layers", options.pp_size, layers);
  require(options.tp_size % options.dcp_size == 0 && options.dcp_size <= kMaxStripes,
          "--dcp-size {} must divide --tp-size {} and be at most {}, since those ranks share out the cache",
          options.dcp_size, options.tp_size, kMaxStripes);
  const int32_t stage = options.rehearse ? options.rehearsal.stage : rank / options.tp_size;
  require(stage < options.pp_size, "--rehearse-stage {} must be below --pp-size {}; stages count from 0", stage,
          options.pp_size);
  return {.shard = {rank % options.tp_size, options.tp_size},
          .stage = {stage, options.pp_size},
          .stripe = {rank % options.dcp_size, options.dcp_size},
          .is_rehearsal = options.rehearse};
}

void refuse_kimi_options(const EngineOptions& options) {
  require(options.speculation.algorithm != SpeculativeAlgorithm::kDspark,
          "moat runs DSpark drafts only for Kimi models; use --speculative-algorithm NGRAM");
  require(options.dcp_size == 1, "--dcp-size shares out an MLA cache, which this model lacks; use --tp-size alone");
  require(options.cache_type == CacheType::kBf16,
          "--kv-cache-dtype fp8_e4m3 applies only to an MLA cache, which this model lacks; leave it out");
}

}  // namespace

Deployment read_deployment(const EngineOptions& options, int32_t rank) {
  const SpeculationOptions& speculation = options.speculation;
  Deployment deployment{.model = read_model_config(options.model_path)};
  if (deployment.model.kimi() == nullptr) refuse_kimi_options(options);
  deployment.placement = place_rank(options, deployment.model.layer_count(), rank);

  if (speculation.algorithm == SpeculativeAlgorithm::kDspark) {
    require(!speculation.draft_path.empty(),
            "DSPARK needs a draft; give its folder with --speculative-draft-model-path");
    deployment.draft = read_draft_config(speculation.draft_path, *deployment.model.kimi());
    if (options.rehearse) {
      require(deployment.placement.is_last_stage(),
              "the draft runs on the last stage, so rehearse it with --rehearse-stage {}", options.pp_size - 1);
      deployment.rehearsed_survival = rehearsed_survival(speculation.rehearsed_survival, deployment.draft->block);
    }
  }
  check_supported(deployment.model, deployment.draft, options.tp_size);

  if (speculation.algorithm != SpeculativeAlgorithm::kOff) {
    const int32_t most = deployment.draft ? deployment.draft->block : kMaxProposals;
    deployment.max_proposals = speculation.max_proposals.value_or(deployment.draft ? most : kDefaultLookupProposals);
    require(deployment.max_proposals >= 1 && deployment.max_proposals <= most,
            "{} proposals a round were asked for, but this drafter makes 1 to {}", deployment.max_proposals, most);
  }
  return deployment;
}

}  // namespace moat

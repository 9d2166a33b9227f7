#pragma once

#include <optional>

#include "checkpoint/draft_config.h"
#include "checkpoint/model_config.h"
#include "engine/options.h"
#include "model/placement.h"

namespace moat {

// What one rank runs, whatever its device.
struct Deployment {
  ModelConfig model;
  std::optional<DraftConfig> draft;
  int32_t max_proposals = 0;
  Placement placement;
  std::vector<float> rehearsed_survival;  // for each row of the draft's block; empty unless a draft is rehearsed
};

// Reads the configs, and refuses options that do not go with them or with each other.
Deployment read_deployment(const EngineOptions& options, int32_t rank = 0);

}  // namespace moat

#pragma once

#include "engine/engine.h"
#include "engine/rank_layout.h"

// What the engine does about experts that its device cannot hold. See docs/expert-tiers.md.
namespace moat {

class Cluster;
class ExpertSource;
class ExpertTiers;

// The RAM that one rank's experts may take, beside any that a flag gives to prefixes. Ask before any rank has loaded.
int64_t ram_for_experts(const EngineOptions& options, const Cluster* cluster);

std::unique_ptr<ExpertTiers> make_expert_tiers(const Deployment& deployment, const Capacity& capacity,
                                               std::unique_ptr<const ExpertSource> source, Backend& backend);

// Tells the scheduler what the tiers cost, logs the speed to expect, and adds their counts to the engine's.
void account_for_tiers(const ExpertTiers& tiers, Engine::Parts& parts);

}  // namespace moat

#include "base/error.h"
#include "flags/flag.h"

namespace moat {
namespace {

constexpr int32_t kMaxRanks = 1024;

int32_t rank_count(const FlagValue& value) { return static_cast<int32_t>(value.count(kMaxRanks)); }

RehearsalOptions& rehearsal(EngineOptions& engine, const char* flag) {
  require(engine.rehearse, "{} applies only with --rehearse", flag);
  return engine.rehearsal;
}

}  // namespace

std::vector<Flag> rank_flags(CommandLine& line) {
  EngineOptions& engine = line.engine;
  return {
      {"--tp-size", "N", "Ranks that share each layer",
       [&](const FlagValue& value) { engine.tp_size = rank_count(value); }},
      {"--pp-size", "N", "Pipeline stages, of --tp-size ranks each",
       [&](const FlagValue& value) {
         engine.pp_size = rank_count(value);
         require(engine.tp_size * engine.pp_size <= kMaxRanks, "--tp-size times --pp-size may be at most {} ranks",
                 kMaxRanks);
       }},
      {"--dcp-size", "N", "Ranks of a stage that share out each MLA cache",
       [&](const FlagValue& value) { engine.dcp_size = rank_count(value); }},
      {"--stall-timeout", "SECONDS", "When a step counts as stalled, or a rank as lost; 30 by default",
       [&](const FlagValue& value) { engine.stall_seconds = value.number(0.5, 86400); }},
      {"--disable-custom-all-reduce", nullptr, "On GPUs: use NCCL even for small collectives",
       [&](const FlagValue&) { line.ranks.uses_peer_memory = false; }},
      {"--share-gpus", nullptr, "Allow more ranks than GPUs on one node; slow, and only for tests",
       [&](const FlagValue&) { line.ranks.shares_gpus = true; }},
      {"--rehearse", nullptr, "Run one rank alone with random weights, to measure speed",
       [&](const FlagValue&) { engine.rehearse = true; }},
      {"--rehearse-stage", "N", "The pipeline stage to rehearse, from 0",
       [&](const FlagValue& value) {
         rehearsal(engine, "--rehearse-stage").stage = static_cast<int32_t>(value.integer(0, engine.pp_size - 1));
       }},
      {"--rehearse-node-ranks", "N", "In a rehearsal, the ranks on each node; 8 by default",
       [&](const FlagValue& value) { rehearsal(engine, "--rehearse-node-ranks").node_ranks = rank_count(value); }},
      {"--rehearse-link-gbps", "RATE", "In a rehearsal, Gb/s between two nodes; 400 by default",
       [&](const FlagValue& value) {
         rehearsal(engine, "--rehearse-link-gbps").link_bits_per_second = 1e9 * value.number(1e-3, 1e6);
       }},
  };
}

}  // namespace moat

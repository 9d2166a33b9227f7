#include "engine/rank.h"

#include <numeric>

#include "engine/memory_plan.h"
#include "engine/rehearsed_ranks.h"
#include "model/weight_loading.h"

namespace moat {
namespace {

std::unique_ptr<Communicator> make_communicator(Shard shard, Ops& ops) {
  if (shard.count == 1) return std::make_unique<SingleRank>();
  return std::make_unique<RehearsedRanks>(shard, ops);
}

void load(const TensorTable& table, const std::filesystem::path& folder, bool is_dummy, Backend& backend) {
  if (is_dummy) {
    fill_dummy_weights(table, backend);
    return;
  }
  const Checkpoint checkpoint(folder);
  check_tensors(table, checkpoint);
  load_weights(table, checkpoint, backend);
}

}  // namespace

Rank::Rank(const Deployment& deployment, const Capacity& capacity, const EngineOptions& options, Backend backend)
    : backend_(std::move(backend)),
      communicator_(make_communicator(deployment.shard, *backend_.ops)),
      arenas_(reserve(deployment, capacity)),
      layout_(deployment, capacity, arenas_) {
  ops().set_scratch(layout_.step.scratch);
  const bool is_dummy = options.dummy_weights || deployment.is_rehearsal;
  // The draft is small, so a fault in it shows before the long load.
  if (layout_.draft) {
    load(layout_.draft->tensors(), options.speculation.draft_path, is_dummy, backend_);
    layout_.draft->finish_loading(device());
  }
  load(layout_.model.tensors(), options.model_path, is_dummy, backend_);

  std::vector<int32_t> every_row(capacity.max_rows());
  std::iota(every_row.begin(), every_row.end(), 0);
  upload<int32_t>(layout_.step.every_row, every_row);
  upload<float>(layout_.step.rehearsed_survival, deployment.rehearsed_survival);
}

Arenas Rank::reserve(const Deployment& deployment, const Capacity& capacity) {
  const MemoryUse use = measure_memory(deployment, capacity);
  const auto arena = [&](int64_t bytes) {
    return bytes == 0 ? Arena() : Arena(memory_.emplace_back(device().allocate(bytes)).data());
  };
  return {arena(use.weights), arena(use.draft_weights), arena(use.pages), arena(use.states), arena(use.workspace)};
}

}  // namespace moat

#include "engine/routing_census.h"

#include <bitset>
#include <cmath>

namespace moat {
namespace {

constexpr int32_t kStepsPerSample = 8;
constexpr int32_t kLayersPerSample = 4;
constexpr int32_t kLayerStride = 29;  // a prime, so that samples visit every depth

}  // namespace

RoutingCensus::RoutingCensus(const Rank& rank, const KimiConfig& model)
    : layers_(rank.layout().model->expert_choices()),
      moe_(model.moe),
      choices_(rank.device(), int64_t{kLayersPerSample} * rank.layout().capacity.max_stepping_rows() * moe_.chosen),
      arrived_(rank.device().make_event()) {}

void RoutingCensus::sample(int32_t rows) {
  if (layers_.empty() || pending_rows_ > 0 || steps_++ % kStepsPerSample != 0) return;
  choices_.start(nullptr, 0);
  for (int32_t i = 0; i < kLayersPerSample; ++i, next_layer_ += kLayerStride) {
    choices_.append(layers_[next_layer_ % layers_.size()].data, int64_t{rows} * moe_.chosen);
  }
  arrived_->record();
  pending_rows_ = rows;
}

void RoutingCensus::collect() {
  if (pending_rows_ == 0 || !arrived_->reached()) return;
  const std::vector<int32_t> ids = choices_.values();
  const size_t layer_ids = ids.size() / kLayersPerSample;
  for (size_t first = 0; first < ids.size(); first += layer_ids) {
    std::bitset<kMaxExperts> chosen;
    for (const int32_t id : std::span(ids).subspan(first, layer_ids)) chosen.set(id);
    distinct_experts_ += static_cast<double>(chosen.count());
    even_distinct_experts_ += moe_.experts * (1 - std::pow(1 - 1.0 * moe_.chosen / moe_.experts, pending_rows_));
  }
  pending_rows_ = 0;
}

}  // namespace moat

#include "plan/work.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/weights.h"
#include "store/expert_costs.h"

namespace moat::plan {
namespace {

constexpr double kKernelSeconds = 4e-6;
constexpr double kCollectiveSeconds = 5e-6;
constexpr double kNodeHopSeconds = 50e-6;
constexpr double kHostLaunchSeconds = 100e-6;
constexpr double kUngraphedLaunchSeconds = 2e-6;
constexpr double kHostStageSeconds = 1.5e-3;
constexpr double kSequenceSeconds = 10e-6;
constexpr double kActivationPasses = 30;
// The share of the peak rates that a GPU is taken to reach while the host issues kernels behind it.
constexpr double kRoughEfficiency = 0.5;
constexpr double kKernelsPerProposal = 6;
constexpr double kMostLinkShare = 0.9;  // of the host's memory bandwidth

// Four-bit weights are multiplied by fp8 inputs, or widened to bf16 by a GPU that lacks the format.
double peak_flops(const GpuSpec& gpu, Precision precision) {
  const bool has_format = precision == Precision::kFp8 || (precision == Precision::kFp4 && gpu.fp4_flops > 0);
  return has_format ? std::max(gpu.fp8_flops, gpu.bf16_flops) : gpu.bf16_flops;
}

// The link reads the same memory as the CPU, and a node's ranks share all but the link.
ExpertCosts expert_costs(const Setup& setup, const ExpertShape& shape) {
  const HostSpec& host = setup.host;
  const double ranks = setup.gpus_on_host();
  const auto bytes = static_cast<double>(shape.bytes());
  const double link_rate = std::min(host.pcie_bytes_per_second, kMostLinkShare * host.bytes_per_second / ranks);
  return {.copy = bytes / link_rate,
          .cpu = bytes / (host.bytes_per_second / ranks - link_rate),
          .cpu_row = 6 * static_cast<double>(shape.matrix_values()) / (host.flops_per_second / ranks),
          .disk = bytes / (host.disk_bytes_per_second / ranks)};
}

class StepCounter {
 public:
  StepCounter(const Setup& setup, const Step& step, int32_t users)
      : setup_(setup), model_(setup.model), gpu_(setup.gpu), step_(step), groups_(std::min(setup.dp, users)) {
    rows_ = step.sequences * (1.0 + setup.proposals);
    for (const Step::Chunk& chunk : step.chunks) rows_ += chunk.rows;
  }

  Work count() {
    terms_[kKernels] = model_.layers * model_.kernels_per_layer * kKernelSeconds;
    terms_[kSequences] = step_.sequences * kSequenceSeconds / groups_;
    count_products();
    count_attention();
    count_transfers();
    if (setup_.proposals > 0 && step_.sequences > 0) count_draft();
    if (setup_.engine != EngineKind::kMoat) {
      count_python();
    } else if (!step_.chunks.empty()) {
      terms_[kHostLaunches] = model_.layers * model_.kernels_per_layer * kUngraphedLaunchSeconds;
    }
    return {terms_};
  }

 private:
  void read(Term term, double bytes) { terms_[term] += bytes / gpu_.bytes_per_second; }
  void multiply(Term term, double products, Precision precision = Precision::kBf16) {
    terms_[term] += 2 * products / peak_flops(gpu_, precision);
  }

  // Real text favours some experts, which is taken as an exponential spread of popularity. moat is planned with even
  // routing, the slower case, since that is what its rehearsals measure.
  double touched_share(double chosen_share) const {
    if (setup_.engine == EngineKind::kMoat) return 1 - std::pow(1 - chosen_share, rows_);
    return rows_ * chosen_share / (1 + (rows_ - 1) * chosen_share);
  }

  void count_products() {
    const DenseValues dense = dense_values(setup_);
    read(kWeightReads, (dense.attention + dense.others) * bytes_per_value(model_.precision) + head_bytes(setup_));
    multiply(kProducts, rows_ * (dense.attention / groups_ + dense.others), model_.precision);
    read(kActivations, kActivationPasses * sizeof(Bf16) * model_.hidden * model_.layers * rows_ / groups_);
    const ModelShape::Experts& experts = model_.experts;
    if (experts.count == 0) return;
    const double chosen_share = 1.0 * experts.chosen / experts.count;
    const std::optional<Setup::Tiers>& tiers = setup_.tiers;
    if (tiers) {
      const ExpertSet& set = tiers->experts;
      terms_[kColdExperts] = setup_.pp() * cold_seconds(set, tiers->slots, expert_costs(setup_, set.shape), rows_);
    }
    read(kExpertReads, expert_bytes(setup_) * touched_share(chosen_share) * (tiers ? tiers->gpu_share() : 1));
    multiply(kExpertProducts, rows_ * chosen_share * expert_bytes(setup_) / bytes_per_value(experts.precision),
             experts.precision);
  }

  void count_attention() {
    const double sequences = std::ceil(1.0 * step_.sequences / groups_);
    // Other engines keep the state after each verified row, where moat replays the accepted ones.
    const double state_passes = 2 + (setup_.engine == EngineKind::kMoat ? 0 : setup_.proposals);
    read(kCacheReads, sequences * state_passes * model_.state_bytes / setup_.attention_tp());
    for (const AttentionLayers& layers : model_.attention) {
      const auto entries = [&](double context) {
        const double all = context / layers.compression;
        return layers.count * (layers.most_entries > 0 ? std::min<double>(all, layers.most_entries) : all);
      };
      const double ranks = layers.is_indexer ? 1 : setup_.attention_tp();
      const Precision precision = layers.is_indexer ? Precision::kFp8 : Precision::kBf16;
      const double attended = sequences * entries(step_.mean_context);
      read(kCacheReads, attended * entry_bytes(setup_, layers));
      multiply(kDecodeAttention, attended * (1 + setup_.proposals) * layers.decode_products / ranks, precision);
      for (const auto& [context, rows] : step_.chunks) {
        multiply(kPrefillAttention, rows * entries(context + rows / 2.0) * layers.prefill_products / ranks / groups_,
                 precision);
      }
    }
  }

  void count_collectives(double count, double bytes_each) {
    const double ranks = setup_.tp();
    const double nodes = ceil_div(setup_.tp(), gpu_.scale_up_gpus);
    if (ranks == 1) return;
    terms_[kCollectives] += count * kCollectiveSeconds;
    terms_[kScaleUpBytes] += count * 2 * bytes_each * (ranks - 1) / ranks / gpu_.scale_up_bytes_per_second;
    if (nodes > 1) count_node_hops(count, 2 * bytes_each * (nodes - 1) / nodes);
  }

  void count_node_hops(double count, double bytes_each) {
    const double bits_per_second = setup_.link_bits_per_second.value_or(gpu_.nic_bits_per_second * gpu_.scale_up_gpus);
    terms_[kNodeHops] += count * kNodeHopSeconds;
    terms_[kNodeBytes] += count * 8 * bytes_each / bits_per_second;
  }

  void count_transfers() {
    const double row_bytes = rows_ * sizeof(Bf16) * model_.hidden;
    // Sharded latent projections add two small gathers to a layer's two sums.
    const double in_layer = setup_.engine == EngineKind::kMoat && model_.latent_values > 0 ? 4 : 2;
    count_collectives(in_layer * model_.layers, row_bytes * 2 / in_layer);
    if (setup_.options.dcp_size > 1 && step_.sequences > 0) {
      const double exchanges = 2.0 * model_.attention.front().count;
      terms_[kKernels] += 2 * exchanges * kKernelSeconds;
      terms_[kCollectives] += exchanges * kCollectiveSeconds;
    }
    const int32_t stage_hops = std::min(setup_.pp(), ceil_div(setup_.gpus(), gpu_.scale_up_gpus)) - 1;
    count_node_hops(stage_hops, row_bytes * (1 + model_.residual_blocks / 2.0));
  }

  // Prefill has no graphs, so a short one waits for the host. With stages, a step's planning is no longer hidden.
  void count_python() {
    const double issuing = model_.layers * model_.kernels_per_layer * kHostLaunchSeconds;
    const double running = std::accumulate(terms_.begin(), terms_.end(), 0.0) / kRoughEfficiency;
    if (!step_.chunks.empty()) terms_[kHostLaunches] = issuing * std::exp(-running / issuing);
    if (setup_.pp() > 1) terms_[kHostLaunches] += setup_.pp() * kHostStageSeconds;
  }

  // DSpark makes its block in one pass, and other drafts a token at a time.
  void count_draft() {
    const Draft draft = draft_of(setup_);
    const double passes = model_.draft ? 1 : setup_.proposals;
    const double layer_bytes = model_.draft ? draft.bytes : draft.bytes - expert_bytes(setup_) / model_.layers;
    terms_[kKernels] +=
        (passes * draft.layers * model_.kernels_per_layer + setup_.proposals * kKernelsPerProposal) * kKernelSeconds;
    terms_[kSequences] += step_.sequences * setup_.proposals * kSequenceSeconds / groups_;
    read(kWeightReads, passes * (layer_bytes + head_bytes(setup_)));
    read(kCacheReads, passes * step_.sequences * step_.mean_context * draft.cache_bytes_per_token / groups_);
    count_collectives(2 * passes * draft.layers, 0);
  }

  const Setup& setup_;
  const ModelShape& model_;
  const GpuSpec& gpu_;
  const Step& step_;
  double groups_;
  double rows_ = 0;
  std::array<double, kTerms> terms_ = {};
};

}  // namespace

Work& Work::add(const Work& other, double scale) {
  for (int term = 0; term < kTerms; ++term) terms[term] += scale * other.terms[term];
  return *this;
}

double Work::seconds(const Factors& factors) const {
  return std::inner_product(terms.begin(), terms.end(), factors.begin(), 0.0);
}

Work step_work(const Setup& setup, const Step& step, int32_t users) { return StepCounter(setup, step, users).count(); }

}  // namespace moat::plan

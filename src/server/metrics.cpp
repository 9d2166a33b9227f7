#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>

namespace moat {
namespace {

using prometheus::Histogram;
using prometheus::MetricType;

constexpr std::array kFinishes = {Finish::kStop, Finish::kLength, Finish::kToolCalls};
// Each is there from the start, so that a rate sees its first occurrence.
constexpr std::array kStatuses = {200, 400, 401, 403, 404, 405, 409, 413, 429, 431, 499, 500, 503};

Histogram::BucketBoundaries token_gap_buckets() {
  return {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10};
}

Histogram::BucketBoundaries latency_buckets() {
  return {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 2560};
}

Histogram::BucketBoundaries length_buckets() {
  return {1, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};
}

// Gathers series that all carry the model's name. Those of one family must be added together.
class Page {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  explicit Page(const std::string& model_name) : model_name_(model_name) {}

  void gauge(const char* name, const char* help, double value, Labels labels = {}) {
    add(name, help, MetricType::Gauge, {.label = std::move(labels), .gauge = {value}});
  }
  void counter(const char* name, const char* help, double value, Labels labels = {}) {
    add(name, help, MetricType::Counter, {.label = std::move(labels), .counter = {value}});
  }
  void histogram(const char* name, const char* help, const Histogram& histogram) {
    add(name, help, MetricType::Histogram, histogram.Collect());
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void add(const char* name, const char* help, MetricType type, prometheus::ClientMetric series) {
    const std::string full_name = std::string("moat:") + name;
    if (families_.empty() || families_.back().name != full_name) families_.push_back({full_name, help, type, {}});
    series.label.push_back({"model_name", model_name_});
    families_.back().metric.push_back(std::move(series));
  }

  const std::string& model_name_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_load(const SchedulerStats& now, Page& page) {
  page.gauge("num_requests_running", "Sequences being run.", now.running);
  page.gauge("num_requests_waiting", "Sequences waiting for a slot or for memory.", now.waiting);
  page.gauge("kv_cache_usage_perc", "Share of cache pages that requests hold, from 0 to 1.", cache_usage(now));
  page.gauge("kv_cache_pages", "Pages in the pool.", now.total_pages);
  page.gauge("kv_cache_free_pages", "Pages that hold nothing.", now.free_pages);
  page.gauge("kv_cache_cached_pages", "Pages that only the prefix cache holds.", now.cached_pages);
  page.gauge("recurrent_states", "Recurrent states in the pool.", now.total_states);
  page.gauge("recurrent_free_states", "States that hold nothing.", now.free_states);
  page.gauge("recurrent_cached_states", "States that only the prefix cache holds.", now.cached_states);
}

void add_totals(const EngineStats& stats, Page& page) {
  const SchedulerStats& sums = stats.scheduler;
  page.counter("prompt_tokens_total", "Prompt tokens admitted, cached or not.", sums.prompt_tokens);
  page.counter("generation_tokens_total", "Tokens generated.", sums.generated_tokens);
  page.counter("prefix_cache_queries_total", "Prompt tokens looked up in the prefix cache.", sums.prompt_tokens);
  page.counter("prefix_cache_hits_total", "Prompt tokens found in the prefix cache.", sums.cached_prompt_tokens);
  page.counter("num_preemptions_total", "Sequences put back in the queue to free memory.", sums.preemptions);
  page.counter("num_cancellations_total", "Sequences ended by a disconnect or a stop string.", sums.cancellations);
  page.counter("num_non_finite_failures_total", "Sequences ended by non-finite logits.", sums.non_finite_failures);
  page.counter("steps_total", "Engine steps.", sums.steps);
  page.counter("decode_steps_total", "Steps with no prefill.", stats.decode_steps);
  page.counter("decode_seconds_total", "Device time of steps with no prefill.", stats.decode_seconds);
  page.counter("distinct_experts_total", "In a rehearsal, experts chosen in sampled steps.", stats.distinct_experts);
  page.counter("even_distinct_experts_total", "What even routing would choose in them.", stats.even_distinct_experts);
}

void add_prefix_tiers(const SchedulerStats& stats, Page& page) {
  constexpr std::array<const char*, kTiers> kNames = {"device", "ram", "disk"};
  const auto add = [&](auto kind, Tier first, int64_t TierStats::* field, const char* name, const char* help) {
    for (auto tier = static_cast<size_t>(first); tier < kTiers; ++tier) {
      (page.*kind)(name, help, stats.tiers[tier].*field, {{"tier", kNames[tier]}});
    }
  };
  add(&Page::counter, Tier::kDevice, &TierStats::hit_tokens, "prefix_tier_hits_total",
      "Cached prompt tokens, by the nearest tier that had them.");
  add(&Page::gauge, Tier::kDevice, &TierStats::used_bytes, "prefix_tier_bytes", "In use, over all ranks.");
  add(&Page::gauge, Tier::kDevice, &TierStats::capacity_bytes, "prefix_tier_capacity_bytes", "Room, over all ranks.");
  add(&Page::counter, Tier::kRam, &TierStats::read_bytes, "prefix_tier_read_bytes_total", "Copied to the tier above.");
  add(&Page::counter, Tier::kRam, &TierStats::written_bytes, "prefix_tier_written_bytes_total",
      "Copied from the tier above.");
  add(&Page::counter, Tier::kRam, &TierStats::failures, "prefix_tier_failures_total", "Reads and writes that failed.");
  page.gauge("prefix_transfers", "Copies between tiers that are under way.", stats.transfers);
}

void add_expert_tiers(const ExpertStats& stats, Page& page) {
  const std::pair<const char*, ExpertTierStats> tiers[] = {
      {"gpu", stats.gpu}, {"ram", stats.ram}, {"disk", stats.disk}};
  for (const auto& [name, tier] : tiers) {
    page.counter("expert_hits_total", "Experts that steps needed, by the fastest tier that held them.", tier.hits,
                 {{"tier", name}});
  }
  for (const auto& [name, tier] : tiers) {
    page.counter("expert_hit_bytes_total", "The bytes of those experts.", tier.hit_bytes, {{"tier", name}});
  }
  for (const auto& [name, tier] : tiers) {
    page.gauge("expert_held_bytes", "Experts in each tier, if not all fit the device.", tier.held_bytes,
               {{"tier", name}});
  }
  page.counter("expert_copied_bytes_total", "Experts copied to the GPU; the CPU computed the other cold ones.",
               stats.copied_bytes);
}

void add_speculation(const SchedulerStats& sums, int32_t max_proposals, Page& page) {
  page.counter("spec_decode_num_drafts_total", "Verify rounds, one for each sequence.", sums.verify_rounds);
  page.counter("spec_decode_num_draft_tokens_total", "Proposals verified.", sums.proposed_tokens);
  page.counter("spec_decode_num_accepted_tokens_total", "Proposals accepted.", sums.accepted_tokens);
  for (int32_t position = 0; position < max_proposals; ++position) {
    page.counter("spec_decode_num_accepted_tokens_per_pos_total", "Proposals accepted, by place in the block.",
                 sums.accepted_by_position.at(position), {{"position", std::to_string(position)}});
  }
}

}  // namespace

struct Metrics::Observed {
  Histogram queue_time{latency_buckets()};
  Histogram first_token{latency_buckets()};
  Histogram inter_token{token_gap_buckets()};
  Histogram end_to_end{latency_buckets()};
  Histogram per_output_token{token_gap_buckets()};
  Histogram prompt_tokens{length_buckets()};
  Histogram generated_tokens{length_buckets()};
  std::array<prometheus::Counter, kFinishes.size()> finishes;
  std::array<prometheus::Counter, kStatuses.size()> statuses;
};

Metrics::Metrics(std::string model_name)
    : model_name_(std::move(model_name)), observed_(std::make_unique<Observed>()) {}

Metrics::~Metrics() = default;

void Metrics::observe_queue_time(double seconds) { observed_->queue_time.Observe(seconds); }

void Metrics::observe_first_token(double seconds) { observed_->first_token.Observe(seconds); }

void Metrics::observe_inter_token(double seconds) { observed_->inter_token.Observe(seconds); }

void Metrics::observe_finish(const FinishedChoice& choice) {
  observed_->finishes[static_cast<size_t>(choice.finish)].Increment();
  observed_->end_to_end.Observe(choice.total_seconds);
  observed_->prompt_tokens.Observe(choice.prompt_tokens);
  observed_->generated_tokens.Observe(choice.generated_tokens);
  if (choice.generated_tokens > 1) {
    observed_->per_output_token.Observe(choice.decode_seconds / (choice.generated_tokens - 1));
  }
}

void Metrics::observe_status(int http_status) {
  const auto* known = std::ranges::find(kStatuses, http_status);
  if (known != kStatuses.end()) observed_->statuses[known - kStatuses.begin()].Increment();
}

std::string Metrics::render(const EngineStats& stats, const ModelInfo& model, const GpuReading& gpus) const {
  Page page(model_name_);
  add_load(stats.scheduler, page);
  add_totals(stats, page);
  add_prefix_tiers(stats.scheduler, page);
  add_expert_tiers(stats.experts, page);
  add_speculation(stats.scheduler, model.max_proposals, page);
  page.gauge("replaced_kernels", "Ops whose fast kernels failed the check at start-up.", model.replaced_kernels);
  if (gpus.memory_used_bytes)
    page.gauge("gpu_memory_used_bytes", "In use on this server's GPUs.", *gpus.memory_used_bytes);
  if (gpus.energy_joules) page.counter("gpu_energy_joules_total", "Used by this server's GPUs.", *gpus.energy_joules);
  for (const Finish finish : kFinishes) {
    page.counter("request_success_total", "Choices finished.", observed_->finishes[static_cast<size_t>(finish)].Value(),
                 {{"finished_reason", std::string(finish_name(finish))}});
  }
  for (size_t i = 0; i < kStatuses.size(); ++i) {
    page.counter("http_requests_total", "HTTP requests, by how they ended.", observed_->statuses[i].Value(),
                 {{"status", std::to_string(kStatuses[i])}});
  }
  page.histogram("request_queue_time_seconds", "Waiting for a slot and for memory.", observed_->queue_time);
  page.histogram("time_to_first_token_seconds", "From arrival to the first token.", observed_->first_token);
  page.histogram("inter_token_latency_seconds", "Between steps that yield tokens.", observed_->inter_token);
  page.histogram("e2e_request_latency_seconds", "From arrival to the last token.", observed_->end_to_end);
  page.histogram("request_time_per_output_token_seconds", "A choice's mean, after its first token.",
                 observed_->per_output_token);
  page.histogram("request_prompt_tokens", "Prompt length.", observed_->prompt_tokens);
  page.histogram("request_generation_tokens", "Reply length.", observed_->generated_tokens);
  return page.text();
}

double cache_usage(const SchedulerStats& stats) {
  const int64_t held = stats.total_pages - stats.free_pages - stats.cached_pages;
  return stats.total_pages > 0 ? static_cast<double>(held) / stats.total_pages : 0;
}

}  // namespace moat

#pragma once

#include "compare/prices.h"

namespace moat::compare {

struct Limits {
  std::optional<double> max_ttft_ms;
  std::optional<double> min_user_tok_s;

  bool any() const { return max_ttft_ms || min_user_tok_s; }
  // A point that does not state a figure does not meet a limit on it.
  bool admit(const LoadPoint& point) const;
};

// The price of a GPU-hour at which a deployment ties with the best one on another kind of GPU.
struct BreakEven {
  double price = 0;  // not above zero if fixed costs alone lose
  double times_rival = 0;
  size_t rival = 0;
};

struct Standing {
  size_t deployment = 0;
  std::optional<LoadPoint> point;  // its highest throughput within the limits
  std::optional<Cost> cost;
  double tok_s_per_dollar = 0;  // of cost an hour; 0 without a point or a cost
  std::optional<BreakEven> break_even;

  bool is_ranked() const { return tok_s_per_dollar > 0; }
  double dollars_per_million() const { return 1e6 / (tok_s_per_dollar * 3600); }
};

struct Ranking {
  std::string price_list;
  Limits limits;
  std::vector<Standing> standings;  // best first
};

struct Report {
  std::vector<Deployment> deployments;
  Workload workload;              // the one that most of them share
  std::vector<Ranking> rankings;  // for each price list: at peak, then within the limits if there are any
  std::vector<std::string> notes;

  bool is_unlike(size_t deployment) const { return !deployments[deployment].setup.workload.is_like(workload); }
};

Report make_report(Results results, const std::vector<PriceList>& lists, const Limits& limits);

}  // namespace moat::compare

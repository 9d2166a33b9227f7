#pragma once

#include <map>
#include <string>
#include <vector>

#include "compare/result.h"

namespace moat::compare {

// What it costs to keep GPUs of one kind in service.
struct Cost {
  double per_gpu_hour = 0;  // the rent, or depreciation and power
  double utilization = 1;   // the share of the time that they serve at the load in question
  int spare_gpus = 0;
  double fixed_per_hour = 0;
  int replicas = 1;  // of the deployment, which share the spares and the fixed costs

  double per_hour(int gpus) const { return billed_gpus(gpus) * per_gpu_hour + fixed_per_hour / replicas; }
  // The inverse: the price a GPU-hour at which a deployment costs this much an hour.
  double price_for(int gpus, double dollars) const { return (dollars - fixed_per_hour / replicas) / billed_gpus(gpus); }
  double billed_gpus(int gpus) const { return gpus + static_cast<double>(spare_gpus) / replicas; }
};

struct PriceList {
  std::string name;
  std::map<std::string, Cost> by_gpu;  // by gpu_key

  // Falls back on the price that came with the results.
  std::optional<Cost> find(const Setup& setup) const;
};

// One list for each value of the column `list`. Throws an InputError that names the line and the cause.
std::vector<PriceList> read_price_lists(std::string_view bytes, const std::string& file_name);

// Applies "MI355X=2.50,B300=6" to every list, keeping their other terms. Returns the GPUs as typed.
std::vector<std::string> override_prices(std::string_view text, std::vector<PriceList>& lists);

}  // namespace moat::compare

#include "plan/search.h"

#include <algorithm>

#include "base/error.h"
#include "plan/weights.h"

namespace moat::plan {
namespace {

constexpr int32_t kMostSearchedGpus = 64;
// A server of over twice the GPUs that it needs is seldom cheaper than two.
constexpr int kSizesTried = 2;

std::vector<int32_t> either(std::optional<int32_t> given, std::vector<int32_t> usual) {
  if (given) return {*given};
  usual.erase(std::unique(usual.begin(), usual.end()), usual.end());
  return usual;
}

std::vector<Setup> layouts(Setup setup, const SearchSpace& space, int32_t gpus) {
  const bool stripes = setup.model.attention.front().kv_heads == 1 && setup.dp == 1;
  std::vector<Setup> all;
  for (const int32_t tp : either(space.tp, {1, 2, 4, 8, 16, 32})) {
    const int32_t pp = space.pp.value_or(gpus / tp);
    // Within a node, tensor parallelism beats stages.
    const bool is_sensible = space.tp || space.pp || pp == 1 || tp >= std::min(setup.gpu.scale_up_gpus, 8);
    if (tp * pp != gpus || !is_sensible) continue;
    for (const int32_t dcp : either(space.dcp, {1, stripes ? std::min(tp, 8) : 1})) {
      for (const int32_t proposals : either(space.proposals, {0, setup.model.draft ? setup.model.draft->block : 0})) {
        setup.options.tp_size = tp;
        setup.options.pp_size = pp;
        setup.options.dcp_size = dcp;
        setup.proposals = proposals;
        all.push_back(setup);
      }
    }
  }
  return all;
}

class Search {
 public:
  Search(const Load& load, const Limits& limits, std::optional<int32_t> users, const Constants& constants)
      : load_(load), limits_(limits), users_(users), constants_(constants) {}

  // Returns whether one user meets the limits.
  bool consider(const Setup& setup) {
    try {
      check_setup(setup);
    } catch (const InputError& error) {
      if (first_refusal_.empty()) first_refusal_ = error.what();
      return false;
    }
    has_valid_setup_ = true;
    // A memory plan takes longest where it fails, since it then seeks settings that would fit.
    if (expert_bytes(setup) / setup.pp() > setup.gpu.memory_bytes) return false;
    const LoadCurve curve(setup, load_, constants_);
    if (curve.most_users() == 0 || !limits_.allow(curve.at(1))) return false;
    hopes_.push_back(priced(curve, curve.ceiling_within(limits_, users_.value_or(kMaxUsers))));
    return true;
  }

  // Only those are simulated that might, at their ceilings, be among the cheapest.
  std::vector<Choice> cheapest(size_t count) {
    require(has_valid_setup_ || first_refusal_.empty(), "{}", first_refusal_);
    const auto cost = [&](const Choice& choice) {
      return std::pair(users_ ? choice.dollars_per_hour : 0, choice.dollars_per_million_tokens);
    };
    std::ranges::stable_sort(hopes_, {}, cost);
    std::vector<Choice> choices;
    for (const Choice& hope : hopes_) {
      if (choices.size() == count && cost(hope) > cost(choices.back())) break;
      Choice choice = simulated(hope.curve);
      const auto place = std::ranges::upper_bound(choices, cost(choice), {}, cost);
      choices.insert(place, std::move(choice));
      if (choices.size() > count) choices.pop_back();
    }
    return choices;
  }

 private:
  Choice priced(const LoadCurve& curve, const LoadResult& result) const {
    const int32_t servers = users_ ? ceil_div(*users_, result.users) : 1;
    return {curve, result, servers, curve.setup().gpu.dollars_per_hour.value() * curve.setup().gpus() * servers,
            curve.dollars_per_million_tokens(result).value()};
  }

  Choice simulated(const LoadCurve& curve) const {
    Choice fullest = priced(curve, curve.highest_within(limits_, users_.value_or(kMaxUsers)).value());
    if (fullest.servers == 1) return fullest;
    // The highest load is only roughly known, so one server fewer may do.
    for (const int32_t servers : {fullest.servers - 1, fullest.servers}) {
      const int32_t share = ceil_div(users_.value(), servers);
      if (share == fullest.result.users) break;
      if (share > curve.most_users() || share > fullest.result.users * kUserResolution) continue;
      if (const LoadResult result = curve.at(share); limits_.allow(result)) return priced(curve, result);
    }
    return fullest;
  }

  const Load& load_;
  const Limits& limits_;
  std::optional<int32_t> users_;
  const Constants& constants_;
  std::vector<Choice> hopes_;
  bool has_valid_setup_ = false;
  std::string first_refusal_;
};

}  // namespace

std::vector<Choice> search(const Setup& base, const SearchSpace& space, const Load& load, const Limits& limits,
                           std::optional<int32_t> users, const Constants& constants, size_t count) {
  require(std::ranges::any_of(space.gpus, [](const GpuSpec& gpu) { return gpu.dollars_per_hour.has_value(); }),
          "none of these GPUs has a price; give one with --price, as in --price H200=2.90");
  Search search(load, limits, users, constants);
  Setup setup = base;
  for (const GpuSpec& gpu : space.gpus) {
    if (!gpu.dollars_per_hour) continue;
    setup.gpu = gpu;
    int sizes = 0;
    const int32_t least = space.tp.value_or(1) * space.pp.value_or(1);
    for (int32_t gpus = least; gpus <= std::max(kMostSearchedGpus, least) && sizes < kSizesTried; gpus *= 2) {
      bool works = false;
      for (const Setup& layout : layouts(setup, space, gpus)) works |= search.consider(layout);
      sizes += works ? 1 : 0;
    }
  }
  return search.cheapest(count);
}

}  // namespace moat::plan

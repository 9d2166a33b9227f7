#include "plan/search.h"

#include <algorithm>

#include "base/error.h"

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

  // Returns whether it meets the limits.
  bool consider(const Setup& setup) {
    try {
      check_setup(setup);
    } catch (const InputError& error) {
      if (first_refusal_.empty()) first_refusal_ = error.what();
      return false;
    }
    has_valid_setup_ = true;
    const LoadCurve curve(setup, load_, constants_);
    std::optional<LoadResult> result = curve.highest_within(limits_, users_.value_or(kMaxUsers));
    if (!result) return false;
    const int32_t servers = users_ ? ceil_div(*users_, result->users) : 1;
    if (servers > 1) {
      const LoadResult shared_out = curve.at(ceil_div(*users_, servers));
      if (limits_.allow(shared_out)) result = shared_out;
    }
    choices_.push_back({curve, *result, servers, setup.gpu.dollars_per_hour.value() * setup.gpus() * servers,
                        curve.dollars_per_million_tokens(*result).value()});
    return true;
  }

  std::vector<Choice> ranked() {
    require(has_valid_setup_ || first_refusal_.empty(), "{}", first_refusal_);
    std::ranges::sort(choices_, {}, [&](const Choice& choice) {
      return std::pair(users_ ? choice.dollars_per_hour : 0, choice.dollars_per_million_tokens);
    });
    return std::move(choices_);
  }

 private:
  const Load& load_;
  const Limits& limits_;
  std::optional<int32_t> users_;
  const Constants& constants_;
  std::vector<Choice> choices_;
  bool has_valid_setup_ = false;
  std::string first_refusal_;
};

}  // namespace

std::vector<Choice> search(const Setup& base, const SearchSpace& space, const Load& load, const Limits& limits,
                           std::optional<int32_t> users, const Constants& constants) {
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
  return search.ranked();
}

}  // namespace moat::plan

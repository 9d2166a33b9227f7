#include "plan/constants.h"

#include <fmt/core.h>

#include <algorithm>

#include "text/names.h"

namespace moat::plan {
namespace {

constexpr double kLeastReadFactor = 1.2;

struct TermFacts {
  std::string_view name;
  double first_guess;
};
constexpr TermFacts kTermFacts[kTerms] = {
    {"kKernels", 1},         {"kCollectives", 1.5},  {"kNodeHops", 1},         {"kHostLaunches", 1},
    {"kSequences", 1},       {"kWeightReads", 1.25}, {"kExpertReads", 1.25},   {"kCacheReads", 1.5},
    {"kActivations", 1},     {"kProducts", 1.5},     {"kExpertProducts", 2.5}, {"kPrefillAttention", 2},
    {"kDecodeAttention", 3}, {"kScaleUpBytes", 1.3}, {"kNodeBytes", 1.3},      {"kColdExperts", 1}};

std::vector<Term> all_terms() {
  std::vector<Term> terms(kTerms);
  for (int term = 0; term < kTerms; ++term) terms[term] = static_cast<Term>(term);
  return terms;
}

// Named as notes name them.
std::vector<Scope> slow_path_scopes() {
  return {{"Triton attention", {kPrefillAttention, kDecodeAttention}, 2},
          {"Marlin", {kExpertReads, kExpertProducts}, 1},
          {"all-reduce off", {kCollectives}, 1}};
}

}  // namespace

std::vector<Scope> shared_scopes(const Setup& setup) {
  const std::vector<Term> by_kernels = {kKernels, kExpertReads, kExpertProducts, kPrefillAttention, kDecodeAttention};
  std::vector<Scope> scopes = {{"all", all_terms(), 0.35},
                               {"family " + setup.gpu.family, by_kernels, 0.3},
                               {setup.model.architecture + " on " + setup.gpu.family, by_kernels, 0.3}};
  for (const Scope& scope : slow_path_scopes()) {
    if (std::ranges::count(setup.slow_paths, scope.name) > 0) scopes.push_back(scope);
  }
  return scopes;
}

Scope own_scope(const Setup& setup) {
  return {fmt::format("{} with {} on {}", engine_name(setup.engine), setup.model.name, setup.gpu.name), all_terms(),
          0.7};
}

std::vector<std::string> slow_paths_in(std::string_view note) {
  std::vector<std::string> names;
  for (const Scope& scope : slow_path_scopes()) {
    if (mentions(note, scope.name)) names.push_back(scope.name);
  }
  return names;
}

std::string_view term_name(Term term) { return kTermFacts[term].name; }

Factors Constants::for_setup(const Setup& setup) const {
  Factors product;
  product.fill(1);
  const auto apply = [&](const Scope& scope) {
    for (const Term term : scope.terms) {
      if (const auto found = factors.find({scope.name, term}); found != factors.end()) product[term] *= found->second;
    }
  };
  for (const Scope& scope : shared_scopes(setup)) apply(scope);
  // These can fit below 1, where prompts shared their experts or an engine split more weights than is assumed. What
  // moat reads is known.
  if (setup.engine == EngineKind::kMoat) {
    for (const Term term : {kWeightReads, kExpertReads}) product[term] = std::max(product[term], kLeastReadFactor);
  }
  apply(own_scope(setup));
  return product;
}

bool Constants::is_calibrated(const Setup& setup) const { return factors.contains({own_scope(setup).name, kKernels}); }

Constants first_guess() {
  Constants constants;
  for (const Term term : all_terms()) constants.factors[{"all", term}] = kTermFacts[term].first_guess;
  return constants;
}

}  // namespace moat::plan

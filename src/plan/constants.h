#pragma once

#include <map>

#include "plan/work.h"

namespace moat::plan {

// A term's factor is the product of those of the scopes that a set-up is in: all set-ups, its family of GPUs, that
// family with its architecture, any fall-back kernel, and the deployment itself once it is calibrated. A scope that was
// never measured has factors of 1, so a new case gets what the nearest known ones share.
struct Scope {
  std::string name;
  std::vector<Term> terms;  // that may differ in it
  double spread = 0;        // by how much, before any measurement: one deviation of a factor's logarithm
};

std::vector<Scope> shared_scopes(const Setup& setup);
Scope own_scope(const Setup& setup);

// The fall-back kernels that a measurement's note names.
std::vector<std::string> slow_paths_in(std::string_view note);

std::string_view term_name(Term term);

struct Constants {
  std::map<std::pair<std::string, Term>, double> factors;  // by scope

  Factors for_setup(const Setup& setup) const;
  bool is_calibrated(const Setup& setup) const;
};

// What is believed before any measurement.
Constants first_guess();

// These come from published measurements; docs/plan.md says how.
Constants fitted_constants();
// Whether one of those had this engine, this architecture and a GPU of this family.
bool is_backed_by_measurements(const Setup& setup);

// Median relative errors.
struct Errors {
  double ttft = 0;
  double tpot = 0;
  double throughput = 0;
};
// On deployments that were left out of the fit.
Errors held_out_errors();

}  // namespace moat::plan

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "text/names.h"

namespace moat::compare {

enum class Evidence { kMeasured, kRehearsed, kPredicted };

const char* evidence_name(Evidence evidence);

struct Hardware {
  std::string gpu;
  int gpus = 0;  // 0 if not known
};

// Lengths are means, in tokens.
struct Workload {
  std::string model;
  std::optional<double> input_tokens;
  std::optional<double> output_tokens;
  std::string pattern;  // as in "synthetic+shared-prefix"; empty for lone requests that share nothing

  // Whether nothing that both state differs by much.
  bool is_like(const Workload& other) const;
  std::string describe() const;
};

struct Setup {
  std::string name;
  Hardware hardware;
  Evidence evidence = Evidence::kMeasured;
  Workload workload;
  std::optional<double> price_per_gpu_hour;
  std::string engine;  // if the server said
};

// How a deployment did under one load.
struct LoadPoint {
  double output_tok_s = 0;
  std::optional<double> concurrency;
  std::optional<double> ttft_ms;
  std::optional<double> tpot_ms;
  std::optional<double> requests;  // in the run
  std::optional<double> accept_length;

  // Without a TPOT, each user's share of the throughput, which is never more than the true speed.
  std::optional<double> user_tok_s() const;
};

struct Deployment {
  Setup setup;
  std::vector<LoadPoint> points;
};

// One long prompt, alone on the server.
struct ColdPrefill {
  double input_tokens = 0;
  double ttft_ms = 0;
};

// All that was read, and what was left out and why.
struct Results {
  std::vector<std::filesystem::path> files;
  std::vector<Deployment> deployments;
  std::vector<ColdPrefill> cold_prefills;
  std::vector<std::string> notes;

  // Joins the point to the others of its deployment. `place` names it in an InputError or a note.
  void add(Setup setup, const LoadPoint& point, const std::string& place);
};

// One line of valid UTF-8, which cannot steer a terminal.
std::string printable(std::string_view text);

}  // namespace moat::compare

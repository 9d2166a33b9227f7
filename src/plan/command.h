#pragma once

#include <ostream>

#include "plan/models.h"
#include "plan/search.h"

namespace moat::plan {

// A load generator's result, which is taken to come from the deployment asked about.
struct CalibrationRun {
  Load load;
  Figures measured;
  std::optional<double> accept_length;
};

// What `moat plan` was asked.
struct Question {
  std::string model = "kimi-k3";
  std::optional<Precision> weights;
  Setup settings;  // without the model, the GPU and what `space` gives

  std::vector<std::string> gpu_names;
  std::vector<std::string> gpu_files;
  std::vector<std::pair<std::string, double>> prices;
  std::optional<int32_t> gpus;  // of one server; if absent, the cheapest deployment is sought
  SearchSpace space;            // without its GPUs

  Load load;
  std::optional<int32_t> users;
  Limits limits;

  std::string trace_file;
  std::string points_file;
  std::vector<std::string> calibration_tables;
  std::vector<CalibrationRun> calibration_runs;
  bool prints_csv = false;
};

// Returns the exit status, which is 2 if nothing fits or meets the limits.
int answer(const Question& question, std::ostream& out, std::ostream& remarks);

}  // namespace moat::plan

#pragma once

#include "plan/constants.h"
#include "plan/simulation.h"
#include "text/csv.h"

namespace moat::plan {

struct Figures {
  std::optional<double> output_tokens_per_second;
  std::optional<double> ttft_seconds;
  std::optional<double> tpot_seconds;
};

// A deployment under one load, as someone ran it or means to.
struct Point {
  Setup setup;
  int32_t replicas = 1;
  Load load;                 // on each replica
  bool is_at_peak = false;   // the users are as many as give the most throughput
  bool is_per_user = false;  // its throughput is one user's while decoding
  bool is_described = true;  // well enough to learn from
  Figures measured;
};

// A table with the columns of docs/plan.md.
CsvTable read_point_table(std::string_view bytes, const std::string& file_name);
Point read_point(const CsvTable& table, const CsvRow& row, const GpuCatalog& gpus);

// A point is taken to have run, so it gets room for a few requests even where the planner finds none.
Timings simulate(const Point& point, const Constants& constants);
Figures figures_of(const Timings& timings, const Factors& factors, int32_t replicas = 1);
Figures predict(const Point& point, const Constants& constants);

// The table as CSV, with the predictions in three more columns.
std::string predict_table(const CsvTable& table, const GpuCatalog& gpus, const Constants& constants);

}  // namespace moat::plan

#pragma once

#include <span>

#include "plan/points.h"

// Least squares on the logarithms of times and of factors. Each factor is held near where it began by its scope's
// spread, and a measurement far from the rest counts for less.
namespace moat::plan {

// A point that has been simulated, which is all that takes time.
struct Observation {
  Point point;
  Timings timings;
};

// Leaves out points that lack results or a full description.
std::vector<Observation> observe(std::span<const Point> points, const Constants& constants);

Constants fit_shared_constants(std::span<const Observation> observations);

// Adds factors for just the engines, models and GPUs that were measured.
Constants calibrate(const Constants& constants, std::span<const Point> points);

// Predicts each deployment (model, GPU, TP, PP and engine) from a fit to all the others.
std::vector<Figures> predict_held_out(std::span<const Observation> observations);

Errors median_errors(std::span<const Observation> observations, std::span<const Figures> predictions);
Errors median_errors(std::span<const Observation> observations, const Constants& constants);

}  // namespace moat::plan

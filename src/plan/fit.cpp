#include "plan/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace moat::plan {
namespace {

constexpr int kIterations = 40;
// The factors size moat's prefill chunks, so the loads are simulated again with those just learnt.
constexpr int kCalibrationRounds = 3;
constexpr double kDamping = 0.5;
// Deviations of a time's logarithm: between different people's set-ups, and between runs on one.
constexpr double kPublishedNoise = 0.15;
constexpr double kOwnNoise = 0.02;
// Time to the first token also depends on how the client starts and how long it runs.
constexpr double kTtftNoiseFactor = 2;

using Key = std::pair<std::string, Term>;
using Vector = std::vector<double>;

// For a positive definite matrix.
Vector solve(std::vector<Vector> matrix, Vector right) {
  const size_t size = right.size();
  for (size_t pivot = 0; pivot < size; ++pivot) {
    for (size_t row = 0; row < size; ++row) {
      if (row == pivot) continue;
      const double ratio = matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = pivot; column < size; ++column) matrix[row][column] -= ratio * matrix[pivot][column];
      right[row] -= ratio * right[pivot];
    }
  }
  for (size_t row = 0; row < size; ++row) right[row] /= matrix[row][row];
  return right;
}

class Fit {
 public:
  Fit(Constants start, std::span<const Observation> observations, std::vector<Scope> (*scopes_of)(const Setup&))
      : constants_(std::move(start)), observations_(observations) {
    for (const Observation& observation : observations) {
      std::vector<size_t>& own = unknowns_of_.emplace_back();
      for (const Scope& scope : scopes_of(observation.point.setup)) {
        for (const Term term : scope.terms) own.push_back(unknown({scope.name, term}, scope.spread));
      }
    }
  }

  // Gauss-Newton.
  Constants run(double noise) {
    for (int iteration = 0; iteration < kIterations; ++iteration) {
      matrix_.assign(unknowns_.size(), Vector(unknowns_.size()));
      pull_.assign(unknowns_.size(), 0);
      for (size_t i = 0; i < unknowns_.size(); ++i) {
        matrix_[i][i] = 1 / (unknowns_[i].spread * unknowns_[i].spread);
        pull_[i] = -unknowns_[i].moved * matrix_[i][i];
      }
      for (size_t i = 0; i < observations_.size(); ++i) add_observation(i, noise);
      const Vector step = solve(matrix_, pull_);
      for (size_t i = 0; i < unknowns_.size(); ++i) {
        const double move = std::clamp(kDamping * step[i], -1.0, 1.0);
        unknowns_[i].moved += move;
        constants_.factors[unknowns_[i].key] *= std::exp(move);
      }
    }
    return constants_;
  }

 private:
  struct Unknown {
    Key key;
    double spread = 0;
    double moved = 0;
  };

  size_t unknown(const Key& key, double spread) {
    const auto index = static_cast<size_t>(std::ranges::find(unknowns_, key, &Unknown::key) - unknowns_.begin());
    if (index == unknowns_.size()) unknowns_.push_back({key, spread});
    constants_.factors.try_emplace(key, 1);
    return index;
  }

  void add_observation(size_t index, double noise) {
    const auto& [point, timings] = observations_[index];
    const Factors factors = constants_.for_setup(point.setup);
    const auto add = [&](const Work& work, std::optional<double> seconds, double deviation) {
      const double predicted = work.seconds(factors);
      if (!seconds || predicted <= 0) return;
      const double miss = std::log(*seconds / predicted);
      const double weight = 1 / (deviation * std::hypot(deviation, miss));
      const auto share = [&](size_t i) {
        const Term term = unknowns_[i].key.second;
        return work.terms[term] * factors[term] / predicted;
      };
      for (const size_t i : unknowns_of_[index]) {
        pull_[i] += weight * share(i) * miss;
        for (const size_t j : unknowns_of_[index]) matrix_[i][j] += weight * share(i) * share(j);
      }
    };
    const Figures& measured = point.measured;
    add(timings.first_token, measured.ttft_seconds, kTtftNoiseFactor * noise);
    add(timings.between_tokens, measured.tpot_seconds, noise);
    if (measured.output_tokens_per_second)
      add(timings.per_token, point.replicas / *measured.output_tokens_per_second, noise);
  }

  Constants constants_;
  std::span<const Observation> observations_;
  std::vector<Unknown> unknowns_;
  std::vector<std::vector<size_t>> unknowns_of_;  // by observation
  std::vector<Vector> matrix_;
  Vector pull_;
};

Figures figures_of(const Observation& observation, const Constants& constants) {
  return figures_of(observation.timings, constants.for_setup(observation.point.setup), observation.point.replicas);
}

std::string deployment_of(const Observation& observation) {
  const Setup& setup = observation.point.setup;
  return fmt::format("{} TP{} PP{}", own_scope(setup).name, setup.tp(), setup.pp());
}

}  // namespace

std::vector<Observation> observe(std::span<const Point> points, const Constants& constants) {
  std::vector<Observation> observations;
  for (const Point& point : points) {
    const Figures& measured = point.measured;
    if (point.is_described && (measured.output_tokens_per_second || measured.ttft_seconds || measured.tpot_seconds)) {
      observations.push_back({point, simulate(point, constants)});
    }
  }
  return observations;
}

Constants fit_shared_constants(std::span<const Observation> observations) {
  return Fit(first_guess(), observations, shared_scopes).run(kPublishedNoise);
}

Constants calibrate(const Constants& constants, std::span<const Point> points) {
  const auto scopes_of = [](const Setup& setup) { return std::vector{own_scope(setup)}; };
  Constants calibrated = constants;
  for (int round = 0; round < kCalibrationRounds; ++round) {
    calibrated = Fit(constants, observe(points, calibrated), scopes_of).run(kOwnNoise);
  }
  return calibrated;
}

std::vector<Figures> predict_held_out(std::span<const Observation> observations) {
  std::set<std::string> deployments;
  for (const Observation& observation : observations) deployments.insert(deployment_of(observation));
  std::vector<Figures> predictions(observations.size());
  for (const std::string& deployment : deployments) {
    const auto is_other = [&](const Observation& observation) { return deployment_of(observation) != deployment; };
    std::vector<Observation> others;
    std::ranges::copy_if(observations, std::back_inserter(others), is_other);
    const Constants constants = fit_shared_constants(others);
    for (size_t i = 0; i < observations.size(); ++i) {
      if (!is_other(observations[i])) predictions[i] = figures_of(observations[i], constants);
    }
  }
  return predictions;
}

Errors median_errors(std::span<const Observation> observations, std::span<const Figures> predictions) {
  const auto median = [&](std::optional<double> Figures::* figure) {
    Vector errors;
    for (size_t i = 0; i < observations.size(); ++i) {
      const std::optional<double> measured = observations[i].point.measured.*figure;
      if (measured) errors.push_back(std::abs((predictions[i].*figure).value_or(0) / *measured - 1));
    }
    std::ranges::sort(errors);
    return errors.empty() ? NAN : errors[errors.size() / 2];
  };
  return {median(&Figures::ttft_seconds), median(&Figures::tpot_seconds), median(&Figures::output_tokens_per_second)};
}

Errors median_errors(std::span<const Observation> observations, const Constants& constants) {
  std::vector<Figures> predictions;
  for (const Observation& observation : observations) predictions.push_back(figures_of(observation, constants));
  return median_errors(observations, predictions);
}

}  // namespace moat::plan

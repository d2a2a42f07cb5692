// Fits the constants of Hopper's GEMM cost model to a timing cache, and prints them as gemm_cost.hpp lists them.
//
//   fit_cost_model TIMINGS
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/tuning/timing_cache.hpp"
#include "smelt/error.hpp"

namespace {

using namespace smelt::backends::cuda;

struct Trial {
  GemmWork work;
  GemmTactic tactic;
  double microseconds = 0;
};
using Problem = std::vector<Trial>;

std::vector<Problem> read_problems(const char* path) {
  const TimingCache cache(path);
  std::vector<Problem> problems;
  for (const auto& [key, entry] : cache.entries()) {
    Problem trials;
    for (const TimingCache::Timing& timing : entry.timings) {
      Trial trial{.microseconds = timing.microseconds};
      std::istringstream numbers(timing.features);
      with_features(trial.work, trial.tactic, [&](auto&... feature) { (numbers >> ... >> feature); });
      if (numbers) trials.push_back(trial);
    }
    if (trials.size() > 1) problems.push_back(std::move(trials));
  }
  return problems;
}

struct Score {
  double regret = 0;  ///< The mean share by which the tactic that the model chooses is slower than the best.
  double misfit = 0;  ///< The mean variance, within a problem, of the logarithm of measured over predicted.

  // Regret alone changes in jumps, which leaves the search nothing to follow.
  double loss() const { return regret + misfit; }
};

Score score_of(const GemmCosts& costs, const std::vector<Problem>& problems) {
  static const Target kTarget = target_named("sm_90");
  Score score;
  for (const Problem& trials : problems) {
    std::map<double, double> by_prediction;
    double sum = 0;
    double squares = 0;
    for (const Trial& trial : trials) {
      const double cycles = predicted_cycles(trial.tactic, trial.work, kTarget, costs);
      by_prediction.emplace(cycles, trial.microseconds);
      const double error = std::log(trial.microseconds / cycles);
      sum += error;
      squares += error * error;
    }
    const auto count = static_cast<double>(trials.size());
    score.regret += by_prediction.begin()->second / std::ranges::min(trials, {}, &Trial::microseconds).microseconds - 1;
    score.misfit += squares / count - sum * sum / (count * count);
  }
  const auto count = static_cast<double>(problems.size());
  return {score.regret / count, score.misfit / count};
}

#define SMELT_ENTRY(name, value) {#name, &GemmCosts::name},
const std::vector<std::pair<const char*, double GemmCosts::*>> kConstants{SMELT_GEMM_COSTS(SMELT_ENTRY)};

// Coordinate descent, in ever smaller steps.
GemmCosts fit(const std::vector<Problem>& problems) {
  GemmCosts best;
  double least = score_of(best, problems).loss();
  for (double step = 1.3; step > 1.01; step = std::pow(step, 0.8)) {
    for (const auto& [name, member] : kConstants) {
      for (const double factor : {step, 1 / step}) {
        GemmCosts other = best;
        other.*member *= factor;
        const double loss = score_of(other, problems).loss();
        if (loss < least) std::tie(best, least) = std::tie(other, loss);
      }
    }
  }
  return best;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<Problem> problems = count == 2 ? read_problems(arguments[1]) : std::vector<Problem>{};
  if (problems.size() < 2) {
    fmt::print(stderr, "usage: fit_cost_model TIMINGS, a timing cache with products that were tuned on a Hopper GPU\n");
    return 2;
  }
  // Every other problem is held out, to show whether a fit gains anything on layers that it has not seen.
  std::vector<Problem> halves[2];
  for (std::size_t i = 0; i < problems.size(); ++i) halves[i % 2].push_back(problems[i]);
  const double unseen = (score_of(fit(halves[0]), halves[1]).regret + score_of(fit(halves[1]), halves[0]).regret) / 2;
  const GemmCosts fitted = fit(problems);
  for (const auto& [name, member] : kConstants) fmt::print("  X({}, {:.3g})\n", name, fitted.*member);
  fmt::print("Time lost to wrong choices in {} problems: {:.2f}% now, {:.2f}% fitted, {:.2f}% held out\n",
             problems.size(), 100 * score_of({}, problems).regret, 100 * score_of(fitted, problems).regret,
             100 * unseen);
  return 0;
} catch (const smelt::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

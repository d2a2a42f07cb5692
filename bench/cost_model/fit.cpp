// Fits the constants of a family's GEMM cost model to a timing cache, and prints them as its header lists them.
//
//   fit_cost_model TIMINGS
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "backends/cuda/ops/ampere/ampere_tactic.hpp"
#include "backends/cuda/ops/gemm/gemm_cost.hpp"
#include "backends/cuda/tuning/timing_cache.hpp"
#include "smelt/error.hpp"

namespace {

using namespace smelt::backends::cuda;

#define SMELT_ENTRY(name, value) {#name, &Costs::name},

const Target& timed_gpu() {
  static const Target kTarget = target_named("sm_90");
  return kTarget;
}

struct HopperTrial {
  using Costs = GemmCosts;
  static std::vector<std::pair<const char*, double Costs::*>> constants() { return {SMELT_GEMM_COSTS(SMELT_ENTRY)}; }

  void features(auto visit) { with_features(work, tactic, visit); }
  double cycles(const Costs& costs) const { return predicted_cycles(tactic, work, timed_gpu(), costs); }

  GemmWork work;
  GemmTactic tactic;
  double microseconds = 0;
};

struct AmpereTrial {
  using Costs = AmpereCosts;
  static std::vector<std::pair<const char*, double Costs::*>> constants() { return {SMELT_AMPERE_COSTS(SMELT_ENTRY)}; }

  void features(auto visit) { with_features(work, visit); }
  double cycles(const Costs& costs) const { return predicted_cycles(work, timed_gpu(), costs); }

  AmpereWork work;
  double microseconds = 0;
};

template <class Trial>
using Problems = std::vector<std::vector<Trial>>;

// The families differ in their number of features.
template <class Trial>
Problems<Trial> problems_in(const TimingCache& cache) {
  Problems<Trial> problems;
  for (const auto& [key, entry] : cache.entries()) {
    std::vector<Trial> trials;
    for (const TimingCache::Timing& timing : entry.timings) {
      Trial trial{.microseconds = timing.microseconds};
      std::istringstream numbers(timing.features);
      trial.features([&](auto&... feature) { (numbers >> ... >> feature); });
      if (numbers && numbers.eof()) trials.push_back(trial);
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

template <class Trial>
Score score_of(const typename Trial::Costs& costs, const Problems<Trial>& problems) {
  Score score;
  for (const std::vector<Trial>& trials : problems) {
    std::map<double, double> by_prediction;
    double sum = 0;
    double squares = 0;
    for (const Trial& trial : trials) {
      const double cycles = trial.cycles(costs);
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

// Coordinate descent, in ever smaller steps.
template <class Trial>
auto fit(const Problems<Trial>& problems) {
  typename Trial::Costs best;
  double least = score_of(best, problems).loss();
  for (double step = 1.3; step > 1.01; step = std::pow(step, 0.8)) {
    for (const auto& [name, member] : Trial::constants()) {
      for (const double factor : {step, 1 / step}) {
        auto other = best;
        other.*member *= factor;
        const double loss = score_of(other, problems).loss();
        if (loss < least) std::tie(best, least) = std::tie(other, loss);
      }
    }
  }
  return best;
}

template <class Trial>
bool report(const Problems<Trial>& problems) {
  if (problems.size() < 2) return false;
  // Every other problem is held out, to show whether a fit gains anything on layers that it has not seen.
  Problems<Trial> halves[2];
  for (std::size_t i = 0; i < problems.size(); ++i) halves[i % 2].push_back(problems[i]);
  const double unseen = (score_of(fit(halves[0]), halves[1]).regret + score_of(fit(halves[1]), halves[0]).regret) / 2;
  const auto fitted = fit(problems);
  for (const auto& [name, member] : Trial::constants()) fmt::print("  X({}, {:.3g})\n", name, fitted.*member);
  fmt::print("Time lost to wrong choices in {} problems: {:.2f}% now, {:.2f}% fitted, {:.2f}% held out\n",
             problems.size(), 100 * score_of({}, problems).regret, 100 * score_of(fitted, problems).regret,
             100 * unseen);
  return true;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count == 2) {
    const TimingCache cache(arguments[1]);
    if (report(problems_in<HopperTrial>(cache)) || report(problems_in<AmpereTrial>(cache))) return 0;
  }
  fmt::print(stderr, "usage: fit_cost_model TIMINGS, a timing cache with products that were tuned on a Hopper GPU\n");
  return 2;
} catch (const smelt::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

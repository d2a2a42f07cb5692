#pragma once

#include <cstdint>
#include <vector>

#include "smelt/engine.hpp"

namespace smelt::tools {

/// Each kernel's times over several runs.
struct KernelTimes {
  /// One of the runs, with each kernel's median time.
  Profile profile;
  /// By kernel, then by run, in milliseconds.
  std::vector<std::vector<double>> samples;
  /// The runs that count. Where chance steers the model, those are the ones that took the same path as the first.
  std::int64_t runs = 0;
};

/// Profiles runs, after one to warm up, until there are `fewest_runs` and `seconds` have passed.
KernelTimes time_kernels(const Engine& engine, const Feeds& feeds, std::int64_t fewest_runs, double seconds = 0);

}  // namespace smelt::tools

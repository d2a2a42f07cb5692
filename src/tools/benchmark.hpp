#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "smelt/engine.hpp"

namespace smelt::tools {

/// Milliseconds. Percentiles interpolate between neighbouring samples.
struct Latency {
  double min = 0;
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
};

Latency latency_of(std::vector<double> milliseconds);

struct BenchmarkOptions {
  double warmup_seconds = 0.2;
  double seconds = 2;
  /// An exact number of timed runs, in place of `seconds`.
  std::optional<int> runs;
};

struct Benchmark {
  std::int64_t runs = 0;
  /// The first dimension of the first input.
  std::int64_t batch = 1;
  /// The device's time for one run, with inputs and outputs staying on it.
  Latency latency;
  /// By the wall clock around those runs, queued back to back.
  double runs_per_second = 0;
  /// On a GPU: the wall-clock time from inputs on the host to outputs on the host.
  std::optional<Latency> end_to_end;
};

/// Throws if any run fails.
Benchmark benchmark(const Engine& engine, const Feeds& feeds, const BenchmarkOptions& options);

/// The median time of each kernel over `runs` runs.
std::vector<KernelTime> profile(const Engine& engine, const Feeds& feeds, int runs);

}  // namespace smelt::tools

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tools/timing/timed_runs.hpp"

namespace smelt::tools {

/// Milliseconds. Percentiles interpolate between neighbouring samples.
struct Latency {
  double min = 0;
  double median = 0;
  double mean = 0;
  double p90 = 0;
  double p95 = 0;
  double p99 = 0;
  double max = 0;
};

Latency latency_of(std::vector<double> milliseconds);

struct BenchmarkOptions {
  double warmup_seconds = 0.2;
  /// Unset, 2 for one benchmark and less for each batch of a sweep.
  std::optional<double> seconds;
  /// An exact number of timed runs, in place of `seconds`.
  std::optional<int> runs;
  /// On a GPU, whether a second and shorter pass times the copies.
  bool times_copies = true;
};

struct Copies {
  Latency upload;
  Latency download;
  /// The wall clock from inputs on the host to outputs on the host.
  Latency end_to_end;
};

struct Benchmark {
  std::int64_t runs = 0;
  std::int64_t batch = 1;
  /// The device's time for one run, with inputs and outputs staying on it.
  Latency latency;
  /// The host's time to queue one run.
  Latency enqueue;
  /// By the wall clock around those runs, queued back to back.
  double runs_per_second = 0;
  std::optional<Copies> copies;
  Footprint memory;
  std::optional<GpuStatus> gpu;

  double samples_per_second() const { return runs_per_second * static_cast<double>(batch); }
};

/// Throws if any run fails.
Benchmark benchmark(const Engine& engine, const Feeds& feeds, const BenchmarkOptions& options);

}  // namespace smelt::tools

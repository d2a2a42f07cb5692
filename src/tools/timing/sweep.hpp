#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/timing/benchmark.hpp"
#include "tools/timing/room.hpp"

namespace smelt::tools {

struct SweepOptions {
  /// The best batch must have a median latency of no more than this.
  std::optional<double> latency_limit_ms;
  /// For weights, activations, inputs and outputs together.
  std::optional<std::size_t> memory_limit;
  /// Times batches up to this one, even after the throughput has stopped rising.
  std::optional<std::int64_t> max_batch;
};

struct Sweep {
  std::vector<Benchmark> batches;  ///< From the smallest.
  /// The position of the highest throughput within the latency limit. Unset if batch 1 is too slow.
  std::optional<std::size_t> best;
  /// From the memory plan; it need not have run.
  std::int64_t largest_batch = 0;
  Footprint largest_memory;
  Room budget;  ///< For a whole footprint.
  std::string stop_reason;
};

/// Times the engine at doubling batches, filled with the samples of `feeds`. `on_batch` hears of each before it runs.
Sweep sweep_batch(const Engine& engine, const Feeds& feeds, BenchmarkOptions timing, const SweepOptions& options,
                  const std::function<void(std::int64_t)>& on_batch);

}  // namespace smelt::tools

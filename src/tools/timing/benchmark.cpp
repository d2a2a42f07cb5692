#include "tools/timing/benchmark.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "tools/batch.hpp"

namespace smelt::tools {
namespace {

constexpr std::int64_t kMostRunsWithCopies = 50;

Copies time_copies(const Engine& engine, const Feeds& feeds, std::int64_t runs) {
  const Timing timing =
      time_runs(engine, feeds, {.warmup_seconds = 0, .seconds = 0, .fewest_runs = runs, .copies = true});
  std::vector<double> whole;
  whole.reserve(timing.runs.size());
  for (const TimedRun& run : timing.runs) whole.push_back(run.download.end() - run.upload.start);
  return {latency_of(timing.lengths(&TimedRun::upload)), latency_of(timing.lengths(&TimedRun::download)),
          latency_of(whole)};
}

}  // namespace

Latency latency_of(std::vector<double> milliseconds) {
  ensure(!milliseconds.empty(), "a latency needs a sample");
  std::ranges::sort(milliseconds);
  const auto percentile = [&](double share) {
    const double position = share * static_cast<double>(milliseconds.size() - 1);
    const auto below = static_cast<std::size_t>(position);
    const double above = milliseconds[std::min(below + 1, milliseconds.size() - 1)];
    return milliseconds[below] + (position - static_cast<double>(below)) * (above - milliseconds[below]);
  };
  return {.min = milliseconds.front(),
          .median = percentile(0.5),
          .mean = std::reduce(milliseconds.begin(), milliseconds.end()) / static_cast<double>(milliseconds.size()),
          .p90 = percentile(0.9),
          .p95 = percentile(0.95),
          .p99 = percentile(0.99),
          .max = milliseconds.back()};
}

Benchmark benchmark(const Engine& engine, const Feeds& feeds, const BenchmarkOptions& options) {
  TimingOptions loop{.warmup_seconds = options.warmup_seconds};
  loop.seconds = options.runs ? 0 : options.seconds.value_or(loop.seconds);
  loop.fewest_runs = options.runs.value_or(loop.fewest_runs);
  const Timing timing = time_runs(engine, feeds, loop);
  const Shapes shapes = shapes_of(feeds);
  Benchmark result{.runs = std::ssize(timing.runs),
                   .batch = batch_of(engine.inputs(), shapes),
                   .latency = latency_of(timing.lengths(&TimedRun::compute)),
                   .enqueue = latency_of(timing.lengths(&TimedRun::enqueue)),
                   .runs_per_second = timing.runs_per_second(),
                   .memory = engine.footprint(shapes),
                   .gpu = timing.gpu};
  if (options.times_copies && !engine.device().is_cpu()) {
    result.copies = time_copies(engine, feeds, std::min(result.runs, kMostRunsWithCopies));
  }
  return result;
}

}  // namespace smelt::tools

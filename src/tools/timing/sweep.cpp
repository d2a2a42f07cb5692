#include "tools/timing/sweep.hpp"

#include <algorithm>

#include "tools/batch.hpp"

namespace smelt::tools {
namespace {

constexpr double kSecondsForEachBatch = 0.5;
constexpr std::int64_t kLargestBatchTried = std::int64_t{1} << 40;
/// Free memory is not all usable: allocators round up, and kernels take scratch space.
constexpr double kUsableShare = 0.97;
/// A doubling that gains less than this is no gain, and two such in a row end the sweep.
constexpr double kLeastGain = 1.03;
constexpr int kMostIdleDoublings = 2;
constexpr int kRefinements = 3;

class Sweeper {
 public:
  Sweeper(const Engine& engine, const Feeds& feeds, const BenchmarkOptions& timing, const SweepOptions& options,
          const std::function<void(std::int64_t)>& on_batch)
      : engine_(engine), feeds_(feeds), timing_(timing), options_(options), on_batch_(on_batch) {}

  Sweep run() {
    require_room(engine_.device(), footprint(1), options_.memory_limit);
    footprint(2);  // An input may look free while a node pins it, and that error names the node.
    // Only after a run are the weights in place and the threads started, and what is still free known.
    const bool is_quick_enough = measure(1);
    find_largest();
    sweep_.stop_reason = is_quick_enough ? double_until_done() : kTooSlow;
    std::ranges::sort(sweep_.batches, {}, &Benchmark::batch);
    for (std::size_t i = 0; i < sweep_.batches.size(); ++i) {
      const Benchmark& result = sweep_.batches[i];
      const bool is_faster =
          !sweep_.best || result.samples_per_second() > sweep_.batches[*sweep_.best].samples_per_second();
      if (is_faster && meets_limit(result)) sweep_.best = i;
    }
    return std::move(sweep_);
  }

 private:
  static constexpr const char* kTooSlow = "the latency passed its limit";

  Footprint footprint(std::int64_t batch) const {
    return engine_.footprint(with_batch(engine_.inputs(), shapes_of(feeds_), batch));
  }

  bool fits(std::int64_t batch) const {
    try {
      return footprint(batch).total() <= sweep_.budget.bytes;
    } catch (const Error&) {  // its sizes overflow
      return false;
    }
  }

  void find_largest() {
    sweep_.budget = room_on(engine_.device());
    sweep_.budget.bytes =
        static_cast<std::size_t>(kUsableShare * static_cast<double>(sweep_.budget.bytes)) + footprint(1).weights;
    if (options_.memory_limit && *options_.memory_limit < sweep_.budget.bytes) {
      sweep_.budget = {*options_.memory_limit, "the memory limit"};
    }
    std::int64_t fitting = 1;
    while (fitting < kLargestBatchTried && fits(2 * fitting)) fitting *= 2;
    for (std::int64_t step = fitting / 2; step > 0; step /= 2) {
      if (fits(fitting + step)) fitting += step;
    }
    sweep_.largest_batch = fitting;
    sweep_.largest_memory = footprint(fitting);
  }

  bool meets_limit(const Benchmark& result) const {
    return !options_.latency_limit_ms || result.latency.median <= *options_.latency_limit_ms;
  }

  /// Returns whether the batch meets the latency limit.
  bool measure(std::int64_t batch) {
    on_batch_(batch);
    return meets_limit(
        sweep_.batches.emplace_back(benchmark(engine_, with_batch(engine_.inputs(), feeds_, batch), timing_)));
  }

  void refine(std::int64_t quick, std::int64_t slow) {
    for (int round = 0; round < kRefinements && slow - quick > 1; ++round) {
      const std::int64_t middle = (quick + slow) / 2;
      (measure(middle) ? quick : slow) = middle;
    }
  }

  /// Returns why it stopped.
  std::string double_until_done() {
    const std::int64_t last = std::min(sweep_.largest_batch, options_.max_batch.value_or(INT64_MAX));
    double record = sweep_.batches.back().samples_per_second();
    int idle_doublings = 0;
    for (std::int64_t batch = 1; batch < last;) {
      if (!options_.max_batch && idle_doublings == kMostIdleDoublings) return "the throughput stopped rising";
      const std::int64_t next = std::min(2 * batch, last);
      if (!measure(next)) {
        refine(batch, next);
        return kTooSlow;
      }
      const double rate = sweep_.batches.back().samples_per_second();
      idle_doublings = rate > kLeastGain * record ? 0 : idle_doublings + 1;
      record = std::max(record, rate);
      batch = next;
    }
    return last == sweep_.largest_batch ? "no larger batch fits" : "it reached the largest batch asked for";
  }

  const Engine& engine_;
  const Feeds& feeds_;
  const BenchmarkOptions& timing_;
  const SweepOptions& options_;
  const std::function<void(std::int64_t)>& on_batch_;
  Sweep sweep_;
};

}  // namespace

Sweep sweep_batch(const Engine& engine, const Feeds& feeds, BenchmarkOptions timing, const SweepOptions& options,
                  const std::function<void(std::int64_t)>& on_batch) {
  timing.seconds = timing.seconds.value_or(kSecondsForEachBatch);
  timing.times_copies = false;
  return Sweeper(engine, feeds, timing, options, on_batch).run();
}

}  // namespace smelt::tools

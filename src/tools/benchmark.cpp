#include "tools/benchmark.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "tools/stopwatch.hpp"

namespace smelt::tools {
namespace {

constexpr int kFewestRuns = 5;
/// Bounds the work that is queued on the device at once.
constexpr int kLongestRound = 256;
constexpr int kMostEndToEndRuns = 50;

Feeds on_device(Context& context, Feeds feeds) {
  for (auto& [name, value] : feeds) {
    auto* const tensor = std::get_if<Tensor>(&value);
    if (tensor != nullptr && tensor->dtype() != DType::String) *tensor = context.to_device(*tensor);
  }
  return feeds;
}

std::int64_t batch_of(const Engine& engine, const Feeds& feeds) {
  for (const Port& port : engine.inputs()) {
    const auto fed = feeds.find(port.name);
    if (fed == feeds.end()) continue;
    const auto* const tensor = std::get_if<Tensor>(&fed->second);
    return tensor == nullptr || tensor->shape().empty() ? 1 : tensor->shape().front();
  }
  return 1;
}

/// Times runs in rounds until there are `fewest` and `seconds` have passed.
std::vector<double> time_runs(Context& context, const Feeds& feeds, int fewest, double seconds) {
  const RunOptions stay_on_device{.outputs_on_device = true};
  const Stopwatch stopwatch;
  std::vector<double> times;
  for (double wanted = fewest; wanted > 0;) {
    const int count = static_cast<int>(std::clamp<double>(wanted, 1, kLongestRound));
    const std::vector<double> round = context.time(count, [&] { context.run(feeds, stay_on_device); });
    context.synchronize();
    times.insert(times.end(), round.begin(), round.end());
    const auto done = static_cast<double>(times.size());
    wanted = std::max(fewest - done, done * (seconds / stopwatch.seconds() - 1));
  }
  return times;
}

Latency time_end_to_end(Context& context, const Feeds& feeds, std::int64_t runs) {
  context.run(feeds);
  std::vector<double> times;
  while (std::ssize(times) < runs) {
    const Stopwatch stopwatch;
    context.run(feeds);
    times.push_back(1e3 * stopwatch.seconds());
  }
  return latency_of(times);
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
          .p99 = percentile(0.99),
          .max = milliseconds.back()};
}

Benchmark benchmark(const Engine& engine, const Feeds& feeds, const BenchmarkOptions& options) {
  Context context = engine.create_context();
  const Feeds resident = on_device(context, feeds);
  time_runs(context, resident, 1, 0);  // the first run at a shape also plans it
  time_runs(context, resident, 1, options.warmup_seconds);

  const Stopwatch stopwatch;
  const std::vector<double> times =
      time_runs(context, resident, options.runs.value_or(kFewestRuns), options.runs ? 0 : options.seconds);
  Benchmark result{.runs = std::ssize(times), .batch = batch_of(engine, feeds)};
  result.runs_per_second = static_cast<double>(result.runs) / stopwatch.seconds();
  result.latency = latency_of(times);
  if (!engine.device().is_cpu()) {
    result.end_to_end = time_end_to_end(context, feeds, std::min<std::int64_t>(result.runs, kMostEndToEndRuns));
  }
  return result;
}

std::vector<KernelTime> profile(const Engine& engine, const Feeds& feeds, int runs) {
  Context context = engine.create_context();
  const Feeds resident = on_device(context, feeds);
  const auto once = [&] {
    const Profile profile = context.profile(resident);
    return std::vector<KernelTime>(profile.kernels.begin(), profile.kernels.end());
  };
  std::vector<KernelTime> kernels = once();  // warms up
  std::vector<std::vector<double>> times(kernels.size());
  for (int run = 0; run < runs; ++run) {
    std::vector<KernelTime> again = once();
    if (again.size() != kernels.size()) return again;  // random control flow: runs cannot be paired up
    for (std::size_t i = 0; i < again.size(); ++i) times[i].push_back(again[i].milliseconds);
  }
  for (std::size_t i = 0; i < kernels.size(); ++i) kernels[i].milliseconds = latency_of(times[i]).median;
  return kernels;
}

}  // namespace smelt::tools

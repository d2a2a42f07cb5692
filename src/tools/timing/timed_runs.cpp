#include "tools/timing/timed_runs.hpp"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <exception>
#include <thread>

#include "api/gpu.hpp"
#include "tools/stopwatch.hpp"

namespace smelt::tools {
namespace {

/// Bounds the work that is queued at once, so that the driver's queue never fills and stalls the host.
constexpr double kLongestRound = 128;
/// An interrupt is noticed between rounds.
constexpr double kLongestRoundSeconds = 0.5;

void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

Tensor* numbers_in(Value& value) {
  auto* const tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr && tensor->dtype() != DType::String ? tensor : nullptr;
}

/// One stream: a context with its inputs and outputs, which stay where they are from run to run.
class Lane {
 public:
  Lane(const Engine& engine, const Feeds& feeds, const TimingOptions& options, const Stopwatch& clock)
      : engine_(engine),
        options_(options),
        clock_(clock),
        context_(engine.create_context()),
        feeds_(on_device(context_, feeds)),
        keeps_outputs_(!engine.footprint().is_estimate) {
    for (auto& entry : feeds_) {
      Tensor* const input = numbers_in(entry.second);
      if (input == nullptr || !options.copies) continue;
      if (engine.device().is_cpu()) *input = input->clone();  // or streams would write to each other's inputs
      uploads_.emplace_back(*input, staging_for(*input));
      context_.copy(uploads_.back().second, *input);
    }
  }

  /// The first run at a shape also plans it, and widens what overflows, so it is never timed.
  void warm_up() {
    outputs_ = context_.run(feeds_, {.outputs_on_device = true, .waits = true});
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Tensor* output = numbers_in(outputs_[i]);
      if (output != nullptr && keeps_outputs_) run_options_.outputs[engine_.outputs()[i].name] = *output;
    }
    if (options_.warmup_seconds > 0 || options_.copies) warmup_runs += std::ssize(repeat(1, options_.warmup_seconds));
  }

  void measure() {
    sleep_for(options_.delay_seconds);
    start_ms = now();
    runs = repeat(options_.fewest_runs, options_.seconds);
    end_ms = now();
  }

  void stop() { is_stopped_ = true; }

  std::int64_t warmup_runs = 1;
  std::vector<TimedRun> runs;
  double start_ms = 0;
  double end_ms = 0;

 private:
  double now() const { return 1e3 * clock_.seconds(); }

  Tensor staging_for(const Tensor& like) const {
    if (engine_.device().is_cpu()) return {like.dtype(), like.shape()};
    return {like.dtype(), like.shape(), api::allocate_pinned(engine_.device(), like.byte_count())};
  }

  std::vector<TimedRun> repeat(std::int64_t fewest, double seconds) {
    const bool one_by_one = options_.copies || options_.idle_seconds > 0 || engine_.device().is_cpu();
    const Stopwatch stopwatch;
    std::vector<TimedRun> timed;
    for (auto wanted = static_cast<double>(fewest); wanted > 0;) {
      if (!timed.empty()) sleep_for(options_.idle_seconds);
      add_round(one_by_one ? 1 : static_cast<int>(std::clamp(wanted, 1.0, kLongestRound)), timed);
      if (is_stopped_ || (options_.is_interrupted && options_.is_interrupted())) break;
      const auto done = static_cast<double>(timed.size());
      wanted = std::max(static_cast<double>(fewest) - done, done * (seconds / stopwatch.seconds() - 1));
      wanted = std::min(wanted, done * kLongestRoundSeconds / stopwatch.seconds());
    }
    return timed;
  }

  Span time_copies(const std::vector<std::pair<Tensor, Tensor>>& copies, double earliest) {
    if (copies.empty()) return {earliest};
    const double start = std::max(now(), earliest);
    const auto copy_all = [&] {
      for (const auto& [to, from] : copies) context_.copy(to, from);
    };
    return {start, context_.time(1, copy_all).front()};
  }

  void aim_downloads() {
    std::size_t count = 0;
    for (Value& value : outputs_) {
      const Tensor* output = numbers_in(value);
      if (output == nullptr) continue;
      if (count == downloads_.size()) downloads_.emplace_back();
      auto& [to, from] = downloads_[count++];
      from = *output;
      if (to.shape() != from.shape() || to.dtype() != from.dtype()) to = staging_for(from);
    }
    downloads_.resize(count);
  }

  /// With copies, a round is one run.
  void add_round(int count, std::vector<TimedRun>& timed) {
    const Span upload = time_copies(uploads_, 0);
    const std::size_t first = timed.size();
    const std::vector<double> lengths = context_.time(count, [&] {
      outputs_.clear();
      const double start = now();
      outputs_ = context_.run(feeds_, run_options_);
      timed.push_back({.enqueue = {start, now() - start}});
    });
    context_.synchronize();
    if (options_.copies) aim_downloads();
    double busy_until = upload.end();
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      TimedRun& run = timed[first + i];
      run.compute = {std::max(run.enqueue.start, busy_until), lengths[i]};
      run.upload = uploads_.empty() ? Span{run.compute.start} : upload;
      run.download = time_copies(downloads_, busy_until = run.compute.end());
    }
  }

  const Engine& engine_;
  const TimingOptions& options_;
  const Stopwatch& clock_;
  Context context_;
  Feeds feeds_;
  bool keeps_outputs_;  ///< Not where their shapes depend on data, which may be random.
  RunOptions run_options_{.outputs_on_device = true};
  std::vector<Value> outputs_;
  std::vector<std::pair<Tensor, Tensor>> uploads_;  // to and from
  std::vector<std::pair<Tensor, Tensor>> downloads_;
  std::atomic<bool> is_stopped_ = false;
};

}  // namespace

std::vector<double> Timing::lengths(Span TimedRun::* part) const {
  std::vector<double> all(runs.size());
  std::ranges::transform(runs, all.begin(), [&](const TimedRun& run) { return (run.*part).length; });
  return all;
}

std::vector<double> Timing::latencies() const {
  std::vector<double> all(runs.size());
  std::ranges::transform(runs, all.begin(), &TimedRun::latency);
  return all;
}

Feeds on_device(Context& context, Feeds feeds) {
  for (auto& entry : feeds) {
    if (Tensor* tensor = numbers_in(entry.second)) *tensor = context.to_device(*tensor);
  }
  return feeds;
}

Timing time_runs(const Engine& engine, const Feeds& feeds, const TimingOptions& options) {
  Stopwatch clock;
  std::vector<std::unique_ptr<Lane>> lanes(static_cast<std::size_t>(options.streams));
  for (auto& lane : lanes) lane = std::make_unique<Lane>(engine, feeds, options, clock);
  std::optional<GpuMonitor> monitor;
  if (!engine.device().is_cpu()) monitor.emplace(engine.device().index);
  clock = {};

  Timing timing;
  std::barrier all_warm(options.streams, [&]() noexcept {
    timing.warmup_ms = 1e3 * clock.seconds();
    if (monitor) monitor->start();
  });
  std::vector<std::exception_ptr> failures(lanes.size());
  const auto drive = [&](std::size_t i) {
    const auto attempt = [&](void (Lane::*phase)()) {
      try {
        if (!failures[i]) (lanes[i].get()->*phase)();
      } catch (...) {
        failures[i] = std::current_exception();
        for (const auto& lane : lanes) lane->stop();
      }
    };
    attempt(&Lane::warm_up);
    all_warm.arrive_and_wait();
    attempt(&Lane::measure);
  };
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 1; i < lanes.size(); ++i) threads.emplace_back(drive, i);
    drive(0);
  }
  if (monitor) timing.gpu = monitor->finish();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }

  double start = lanes[0]->start_ms;
  double end = 0;
  for (const auto& lane : lanes) {
    timing.warmup_runs += lane->warmup_runs;
    timing.runs.insert(timing.runs.end(), lane->runs.begin(), lane->runs.end());
    start = std::min(start, lane->start_ms);
    end = std::max(end, lane->end_ms);
  }
  std::ranges::stable_sort(timing.runs, {}, [](const TimedRun& run) { return run.upload.start; });
  timing.wall_seconds = (end - start) / 1e3;
  return timing;
}

}  // namespace smelt::tools

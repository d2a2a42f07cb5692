#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "smelt/engine.hpp"
#include "tools/timing/gpu_status.hpp"

namespace smelt::tools {

struct TimingOptions {
  double warmup_seconds = 0.2;
  /// Each stream goes on until it has both `seconds` and `fewest_runs` behind it.
  double seconds = 2;
  std::int64_t fewest_runs = 5;
  /// Contexts that run side by side, each driven by a thread of its own.
  int streams = 1;
  /// Each run copies its inputs in from host buffers and its outputs back, and waits for them.
  bool copies = false;
  double delay_seconds = 0;  ///< Before the first timed run.
  double idle_seconds = 0;   ///< Between runs.
  /// Ends the timing early. Any stream's thread may call it.
  std::function<bool()> is_interrupted;
};

/// Milliseconds since the timing began. A length on the device is measured there; its start is the host's estimate.
struct Span {
  double start = 0;
  double length = 0;

  double end() const { return start + length; }
};

struct TimedRun {
  Span enqueue;  ///< The host's call. On a CPU that is the whole run.
  Span upload;
  Span compute;
  Span download;

  double latency() const { return upload.length + compute.length + download.length; }
};

struct Timing {
  std::int64_t warmup_runs = 0;
  double warmup_ms = 0;
  std::vector<TimedRun> runs;  ///< In the order of their starts.
  double wall_seconds = 0;     ///< Around all of `runs`.
  std::optional<GpuStatus> gpu;

  double runs_per_second() const { return static_cast<double>(runs.size()) / wall_seconds; }
  std::vector<double> lengths(Span TimedRun::* part) const;
  std::vector<double> latencies() const;
};

/// Runs `engine` over and over on the same host tensors. Throws if any run fails.
Timing time_runs(const Engine& engine, const Feeds& feeds, const TimingOptions& options);

/// The feeds with their numeric tensors on the context's device.
Feeds on_device(Context& context, Feeds feeds);

}  // namespace smelt::tools

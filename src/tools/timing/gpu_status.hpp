#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/library.hpp"

namespace smelt::tools {

/// The GPU's state over a stretch of time. What the system does not tell is unset or empty.
struct GpuStatus {
  std::string name;
  std::string power_mode;  ///< Such as "P0", or a Jetson's "15W".
  std::optional<double> lowest_clock_mhz;
  std::optional<double> highest_clock_mhz;
  std::optional<double> clock_limit_mhz;
  std::optional<double> memory_clock_mhz;
  std::optional<double> peak_watts;
  std::optional<double> watt_limit;
  std::optional<double> peak_celsius;
  /// Why the clock was held down.
  std::optional<std::set<std::string>> throttling;
};

/// Such as "NVIDIA H100, mode P0, clock 1410 to 1980 of 1980 MHz, ...".
std::string to_string(const GpuStatus& status);

/// Adds a reading of a Jetson's clock and power mode, from the system's files under `root`.
void read_jetson(const std::filesystem::path& root, GpuStatus& status);

/// Reads a GPU's state from time to time, and sets nothing.
class GpuMonitor {
 public:
  explicit GpuMonitor(int index);

  void start() noexcept { is_started_ = true; }
  GpuStatus finish();

 private:
  void read();
  void watch(const std::stop_token& stop);

  Library nvml_{"libnvidia-ml.so.1"};
  GpuStatus status_;
  void* gpu_;
  std::atomic<bool> is_started_ = false;
  bool has_reading_ = false;
  std::jthread thread_;
};

}  // namespace smelt::tools

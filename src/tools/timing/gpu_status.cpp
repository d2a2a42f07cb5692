#include "tools/timing/gpu_status.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <fstream>
#include <mutex>

#include "tools/text.hpp"

namespace smelt::tools {
namespace {

constexpr std::chrono::milliseconds kInterval{100};

// NVML's numbers. Its header comes only with a toolkit.
constexpr int kMultiprocessorClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr unsigned kLowestPowerState = 15;
constexpr std::array<std::pair<unsigned long long, const char*>, 7> kThrottleReasons{{{0x2, "a clock setting"},
                                                                                      {0x4, "the power limit"},
                                                                                      {0x8, "a hardware slowdown"},
                                                                                      {0x10, "another GPU's clock"},
                                                                                      {0x20, "heat"},
                                                                                      {0x40, "heat"},
                                                                                      {0x80, "the power supply"}}};

void raise_to(std::optional<double>& peak, double value) { peak = std::max(peak.value_or(value), value); }

void add_clock(GpuStatus& status, double megahertz) {
  status.lowest_clock_mhz = std::min(status.lowest_clock_mhz.value_or(megahertz), megahertz);
  raise_to(status.highest_clock_mhz, megahertz);
}

/// CUDA and NVML number GPUs differently, but agree on their UUIDs.
void* find_nvml_device(const Library& nvml, int index, std::string& name) {
  const Library cuda("libcuda.so.1");
  int device = 0;
  std::array<unsigned char, 16> uuid{};
  std::array<char, 256> text{};
  if (!cuda.call("cuDeviceGet", &device, index)) return nullptr;
  if (cuda.call("cuDeviceGetName", text.data(), static_cast<int>(text.size()), device)) name = text.data();
  if (!cuda.call("cuDeviceGetUuid", uuid.data(), device) || !nvml.call("nvmlInit_v2")) return nullptr;
  std::string key = "GPU";
  for (std::size_t i = 0; i < uuid.size(); ++i) {
    key += fmt::format("{}{:02x}", i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid.at(i));
  }
  void* handle = nullptr;
  return nvml.call("nvmlDeviceGetHandleByUUID", key.c_str(), &handle) ? handle : nullptr;
}

void read_nvml(const Library& nvml, void* gpu, GpuStatus& status) {
  unsigned value = 0;
  if (nvml.call("nvmlDeviceGetClockInfo", gpu, kMultiprocessorClock, &value)) add_clock(status, value);
  if (nvml.call("nvmlDeviceGetMaxClockInfo", gpu, kMultiprocessorClock, &value)) status.clock_limit_mhz = value;
  if (nvml.call("nvmlDeviceGetClockInfo", gpu, kMemoryClock, &value)) raise_to(status.memory_clock_mhz, value);
  if (nvml.call("nvmlDeviceGetPowerUsage", gpu, &value)) raise_to(status.peak_watts, value / 1e3);
  if (nvml.call("nvmlDeviceGetEnforcedPowerLimit", gpu, &value)) status.watt_limit = value / 1e3;
  if (nvml.call("nvmlDeviceGetTemperature", gpu, kDieSensor, &value)) raise_to(status.peak_celsius, value);
  if (nvml.call("nvmlDeviceGetPerformanceState", gpu, &value) && value <= kLowestPowerState) {
    status.power_mode = fmt::format("P{}", value);
  }
  unsigned long long reasons = 0;
  if (!nvml.call("nvmlDeviceGetCurrentClocksEventReasons", gpu, &reasons) &&
      !nvml.call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu, &reasons)) {
    return;
  }
  if (!status.throttling) status.throttling.emplace();
  for (const auto& [bit, reason] : kThrottleReasons) {
    if ((reasons & bit) != 0) status.throttling->insert(reason);
  }
}

}  // namespace

void read_jetson(const std::filesystem::path& root, GpuStatus& status) {
  std::string line;
  int mode = 0;
  std::getline(std::ifstream(root / "var/lib/nvpmodel/status"), line);
  if (std::sscanf(line.c_str(), "pmode:%d", &mode) != 1) return;
  status.power_mode = std::to_string(mode);
  for (std::ifstream modes(root / "etc/nvpmodel.conf"); std::getline(modes, line);) {
    int id = 0;
    std::array<char, 64> name{};
    if (std::sscanf(line.c_str(), " < POWER_MODEL ID=%d NAME=%63[^ >]", &id, name.data()) == 2 && id == mode) {
      status.power_mode = name.data();
    }
  }
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(root / "sys/class/devfreq", absent)) {
    const std::string kind = entry.path().extension().string();
    if (kind != ".gpu" && kind != ".ga10b") continue;
    double hertz = 0;
    if (std::ifstream(entry.path() / "cur_freq") >> hertz) add_clock(status, hertz / 1e6);
    if (std::ifstream(entry.path() / "max_freq") >> hertz) status.clock_limit_mhz = hertz / 1e6;
  }
}

std::string to_string(const GpuStatus& status) {
  const auto out_of = [](const std::optional<double>& limit) { return limit ? fmt::format(" of {:.0f}", *limit) : ""; };
  std::vector<std::string> parts{status.name};
  if (!status.power_mode.empty()) parts.push_back("mode " + status.power_mode);
  if (status.lowest_clock_mhz && status.highest_clock_mhz) {
    const bool varied = status.highest_clock_mhz != status.lowest_clock_mhz;
    parts.push_back(fmt::format("clock {:.0f}{}{} MHz", *status.lowest_clock_mhz,
                                varied ? fmt::format(" to {:.0f}", *status.highest_clock_mhz) : "",
                                out_of(status.clock_limit_mhz)));
  }
  if (status.memory_clock_mhz) parts.push_back(fmt::format("memory {:.0f} MHz", *status.memory_clock_mhz));
  if (status.peak_watts) parts.push_back(fmt::format("{:.0f}{} W", *status.peak_watts, out_of(status.watt_limit)));
  if (status.peak_celsius) parts.push_back(fmt::format("{:.0f} C", *status.peak_celsius));
  if (status.throttling) {
    const std::vector<std::string> reasons(status.throttling->begin(), status.throttling->end());
    parts.push_back(reasons.empty() ? "not throttled" : "throttled by " + join(reasons, " and "));
  }
  if (parts.size() == 1) parts.emplace_back("clocks and power unknown, as NVML (libnvidia-ml.so.1) does not answer");
  return join(parts, ", ");
}

GpuMonitor::GpuMonitor(int index)
    : gpu_(find_nvml_device(nvml_, index, status_.name)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

GpuStatus GpuMonitor::finish() {
  thread_.request_stop();
  thread_.join();
  if (!has_reading_) read();
  return status_;
}

void GpuMonitor::read() {
  if (gpu_ != nullptr) read_nvml(nvml_, gpu_, status_);
  read_jetson("/", status_);
  has_reading_ = true;
}

void GpuMonitor::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  while (!sleeper.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    if (is_started_) read();
  }
}

}  // namespace smelt::tools

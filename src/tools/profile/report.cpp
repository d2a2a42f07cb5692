#include "tools/profile/report.hpp"

#include <fmt/core.h>

#include <cmath>

namespace smelt::tools {

double ProfileReport::total_ms() const {
  double total = 0;
  for (const KernelProfile& kernel : profile.kernels) total += kernel.milliseconds;
  return total;
}

double ProfileReport::share_of(double milliseconds) const { return milliseconds > 0 ? milliseconds / total_ms() : 0; }

bool ProfileReport::is_within(const KernelProfile& kernel, std::size_t region) const {
  std::optional<std::size_t> holder = kernel.region;
  while (holder && *holder != region) holder = profile.regions[*holder].parent;
  return holder.has_value();
}

double ProfileReport::region_ms(std::size_t region) const {
  double total = 0;
  for (const KernelProfile& kernel : profile.kernels) total += is_within(kernel, region) ? kernel.milliseconds : 0;
  return total;
}

std::optional<double> ProfileReport::roofline_share(const KernelProfile& kernel) const {
  if (!roofline || kernel.work.bytes == 0 || kernel.milliseconds <= 0) return std::nullopt;
  return roofline->least_milliseconds(kernel.work) / kernel.milliseconds;
}

std::string relate_to_whole_run(const ProfileReport& report) {
  constexpr double kClose = 0.05;
  const double total = report.total_ms();
  const std::string figures = fmt::format(
      "The kernels, each timed alone, add up to {:.4f} ms; a whole run takes {:.4f} ms", total, report.whole_run_ms);
  if (std::abs(report.whole_run_ms - total) <= kClose * report.whole_run_ms)
    return figures + ", so they account for it.";
  if (report.device.is_cpu()) {
    return figures + (report.whole_run_ms < total
                          ? ". They were timed in separate passes, so the machine's load may have differed."
                          : ". The rest is the runtime's work between kernels, or other load on the machine.");
  }
  return figures + (report.whole_run_ms < total
                        ? ". It is quicker because kernels overlap in it."
                        : ". The rest is starting the run, waiting for the host, and fetching data that a kernel timed "
                          "alone finds in the cache.");
}

}  // namespace smelt::tools

#include "backends/cuda/device/job_profiler.hpp"

#include "backends/cuda/device/launch_graph.hpp"

namespace smelt::backends::cuda {

std::vector<KernelTime> JobProfiler::run(std::vector<Job>& jobs) {
  std::vector<KernelTime> times;
  std::vector<Launch> launches;
  for (auto job = jobs.begin(); job != jobs.end(); ++job) {
    // The end of an iteration cannot be repeated, so it has no time.
    if (job->step == nullptr) {
      job->launch.enqueue(stream_);
      continue;
    }
    // The launches of one node are timed together, as only the whole of them can be repeated.
    launches.push_back(job->launch);
    if (job + 1 != jobs.end() && job[1].step != nullptr && job[1].step->node == job->step->node) continue;
    const auto [time, is_new] = known_.try_emplace(&*job);
    if (is_new) time->second = time_launches(launches, overlapping_, stream_);
    for (Launch& launch : launches) {
      if (!is_new) launch.enqueue(stream_);
    }
    launches.clear();
    times.push_back({job->launch.kernel().info, time->second});
    if (!job->regions.empty()) run_regions(*job);
  }
  return times;
}

void JobProfiler::observe(std::vector<Job>& jobs) {
  for (auto job = jobs.begin(); job != jobs.end(); ++job) {
    run_once(*job);
    if (job + 1 != jobs.end() && job[1].step->node == job->step->node) continue;
    arguments_.after_node(static_cast<std::size_t>(job->step->node), job->launch.places().buffers);
  }
}

void JobProfiler::run_once(Job& job) {
  job.launch.enqueue(stream_);
  if (job.regions.empty()) return;
  steer(job, [&](std::size_t region) {
    for (Job& inner : job.regions[region]) run_once(inner);
  });
}

bool JobProfiler::decision(const Job& job) const {
  char value = 0;
  const void* from = job.launch.places().resolve(job.step->decision, *arguments_.symbols);
  check(driver().download(&value, device_address(from), 1, stream_), "read a condition");
  check(driver().stream_synchronize(stream_), "read a condition");
  return value != 0;
}

void JobProfiler::run_regions(Job& job) {
  steer(job, [&](std::size_t region) {
    std::vector<KernelTime> times = run(job.regions[region]);
    if (arguments_.on_region) arguments_.on_region(*job.step->regions[region].program, std::move(times));
  });
}

void JobProfiler::steer(const Job& job, const std::function<void(std::size_t)>& enter) const {
  if (!job.step->advance) return enter(decision(job) ? 0 : 1);
  while (decision(job)) enter(0);
}

}  // namespace smelt::backends::cuda

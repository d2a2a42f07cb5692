#include "backends/cuda/device/jobs.hpp"

#include <set>
#include <utility>

#include "schedule/dependencies.hpp"

namespace smelt::backends::cuda {
namespace {

std::vector<void*> addresses_in(std::byte* arena, const schedule::MemoryPlan& memory) {
  std::vector<void*> addresses;
  addresses.reserve(memory.offsets.size());
  for (const std::size_t offset : memory.offsets) addresses.push_back(arena + offset);
  return addresses;
}

}  // namespace

std::vector<std::size_t> last_jobs(const std::vector<Job>& jobs) {
  std::set<std::size_t> last;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    for (const std::size_t earlier : jobs[i].after) last.erase(earlier);
    last.insert(i);
  }
  return {last.begin(), last.end()};
}

Placement::Placement(const CudaProgram& program, schedule::MemoryPlan memory, ir::Bindings symbols,
                     const Residents& residents, void* fault, void* tickets, void* arena)
    : program_(program),
      memory_(std::move(memory)),
      symbols_(std::move(symbols)),
      arena_(static_cast<std::byte*>(arena)),
      frames_{{&residents, fault, tickets, &program.schedule(), addresses_in(arena_, memory_)}} {
  for (std::size_t id = 0; id < program.schedule().buffers.size(); ++id) {
    const schedule::Buffer::Kind kind = program.schedule().buffers[id].kind;
    if (kind == schedule::Buffer::Kind::Input || kind == schedule::Buffer::Kind::Output)
      boundary_buffers_.push_back(id);
  }
}

bool Placement::bind(const Arguments& arguments) {
  bool moved = false;
  for (const std::size_t id : boundary_buffers_) {
    const schedule::Buffer& buffer = program_.schedule().buffers[id];
    const std::span tensors = buffer.kind == schedule::Buffer::Kind::Input ? arguments.inputs : arguments.outputs;
    void* address = tensors[static_cast<std::size_t>(buffer.source)];
    // An empty tensor may have no address, which a tensor map must have.
    if (address == nullptr) address = arena_;
    moved |= std::exchange(places().buffers[id], address) != address;
  }
  return moved;
}

std::vector<Job> Placement::jobs(const std::function<const Kernel*(const Step&)>& choose) {
  return jobs_of(program_, memory_, places(), arena_ + memory_.arena_bytes, choose);
}

std::vector<Job> Placement::jobs_of(const CudaProgram& program, const schedule::MemoryPlan& memory,
                                    const Places& places, std::byte* free_arena,
                                    const std::function<const Kernel*(const Step&)>& choose) {
  std::vector<Job> jobs;
  std::vector<int> nodes;
  for (const Step& step : program.steps()) {
    const Kernel* kernel = step.runs_at(symbols_) ? choose(step) : nullptr;
    if (kernel == nullptr) continue;
    Job job{Launch(*kernel, step.backwards, symbols_, places), &step};
    if (job.launch.is_empty()) continue;
    for (const Region& region : step.regions) {
      const schedule::Schedule& schedule = region.program->schedule();
      const schedule::MemoryPlan own = schedule::plan_memory(schedule, symbols_);
      const Places& inner = frames_.emplace_back(Places{places.residents, places.fault, places.tickets, &schedule,
                                                        addresses_in(free_arena, own), &region, &places});
      auto& body = job.regions.emplace_back(jobs_of(*region.program, own, inner, free_arena + own.arena_bytes, choose));
      if (step.advance) body.push_back({Launch(*step.advance, false, symbols_, places), nullptr, last_jobs(body)});
    }
    jobs.push_back(std::move(job));
    nodes.push_back(step.node);
  }
  schedule::Dependencies order = schedule::find_dependencies(program.schedule(), memory, program.clashes(), nodes);
  for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i].after = std::move(order[i]);
  return jobs;
}

}  // namespace smelt::backends::cuda

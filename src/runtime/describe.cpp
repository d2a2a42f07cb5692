#include "runtime/describe.hpp"

#include <algorithm>
#include <map>

#include "reference/host/host_calls.hpp"
#include "schedule/memory_plan.hpp"

namespace smelt::runtime {
namespace {

std::string_view reason_for(const Step& step) {
  switch (step.kind) {
    case Step::Kind::If: return "the host reads the condition and starts only the branch that is taken";
    case Step::Kind::Loop: return "the host starts the body once for each iteration";
    case Step::Kind::Steering: return "a few scalars that the host needs and can work out without a read-back";
    case Step::Kind::Plugin:
      return step.takes_device_tensors ? "a custom operator's CUDA entry" : "a custom operator's CPU entry";
    default: break;
  }
  const ir::Node& node = *step.node;
  if (node.as<ir::ReadScalars>()) return "sizes or positions that depend on data are read back";
  if (node.as<ir::HostCall>()) return reference::host_function_of(node).reason;
  if (step.reads_strings) return "strings live on the host";
  return "the back end has no kernel for it, so the reference evaluator runs it";
}

void add_kernels(const backends::Program& program, Description& description) {
  std::ranges::move(program.kernels(), std::back_inserter(description.kernels));
  for (const auto& region : program.regions()) add_kernels(*region.program, description);
}

// Regions run one at a time, beside the program's own tensors.
std::size_t live_bytes(const backends::Program& program, const ir::Bindings& hints) {
  std::size_t largest = 0;
  for (const auto& region : program.regions()) largest = std::max(largest, live_bytes(*region.program, hints));
  return schedule::plan_memory(program.schedule(), hints).peak_live_bytes + largest;
}

void add_kernels(const Plan& plan, const ir::Bindings& hints, Description& description) {
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::Segment) {
      add_kernels(*step.program, description);
      description.arena_bytes = std::max(description.arena_bytes, step.program->arena_bytes(hints));
      const schedule::MemoryPlan memory = schedule::plan_memory(step.program->schedule(), hints);
      description.live_bytes = std::max(description.live_bytes, live_bytes(*step.program, hints));
      description.workspace_bytes = std::max(description.workspace_bytes, memory.workspace_bytes);
    } else if (step.kind != Step::Kind::Require) {
      description.kernels.push_back(describe_step(step));
    }
    for (const Plan& region : step.regions) add_kernels(region, hints, description);
  }
}

void find_weights(const ir::Graph& graph, std::map<const void*, std::size_t>& sizes) {
  for (const ir::ValueInfo& value : graph.values) {
    if (value.constant) sizes[value.constant->data()] = value.constant->byte_count();
  }
  for (const ir::Node& node : graph.nodes) {
    for (const ir::Graph* region : node.regions()) find_weights(*region, sizes);
  }
}

}  // namespace

KernelInfo describe_step(const Step& step) {
  const auto* call = step.node->as<ir::HostCall>();
  return {.name = call != nullptr ? call->function : std::string(ir::name_of(step.node->primitive)),
          .place = step.plugin != nullptr && step.takes_device_tensors ? "cuda" : "host",
          .detail = std::string(reason_for(step)),
          .nodes = step.node->origins};
}

void describe_plan(const Plan& plan, const ir::Bindings& hints, Description& description) {
  add_kernels(plan, hints, description);
  std::map<const void*, std::size_t> weights;
  find_weights(*plan.graph, weights);
  for (const auto& weight : weights) description.weight_bytes += weight.second;
}

}  // namespace smelt::runtime

#include "runtime/footprint.hpp"

#include <algorithm>
#include <map>

#include "schedule/layout.hpp"

namespace smelt::runtime {
namespace {

class Accountant {
 public:
  explicit Accountant(const ir::Bindings& symbols) : symbols_(symbols) {}

  Footprint account(const Plan& plan) {
    const ir::Graph& graph = *plan.graph;
    for (const ir::ValueId input : graph.inputs) footprint_.inputs += bytes_of(graph.type(input));
    for (const ir::ValueId output : graph.outputs) footprint_.outputs += bytes_of(graph.type(output));
    const std::size_t between_steps = peak_between_steps(plan);
    footprint_.activations = arena_ + between_steps - std::min(between_steps, footprint_.outputs);
    for (const auto& weight : weights_) footprint_.weights += weight.second;
    return footprint_;
  }

 private:
  std::size_t bytes_of(const ir::Type& type) {
    footprint_.is_estimate |= type.kind != ir::Type::Kind::Tensor;
    if (type.kind != ir::Type::Kind::Tensor) return 0;
    return static_cast<std::size_t>(element_count(ir::evaluate(type.shape, symbols_))) * size_of(type.dtype);
  }

  /// The segments of a context share one arena.
  void add_segment(const backends::Program& program) {
    arena_ = std::max(arena_, program.arena_bytes(symbols_));
    for (const auto& region : program.regions()) add_segment(*region.program);
    const schedule::Schedule& schedule = program.schedule();
    for (const schedule::Buffer& buffer : schedule.buffers) {
      if (buffer.kind != schedule::Buffer::Kind::Constant) continue;
      std::size_t& bytes = weights_[{schedule.graph.constant(buffer.source)->data(), buffer.dtype}];
      const auto count = static_cast<std::size_t>(ir::evaluate(buffer.element_count, symbols_));
      bytes = std::max(bytes, count * size_of(buffer.dtype));
    }
  }

  /// The most that the steps' results take at once.
  std::size_t peak_between_steps(const Plan& plan) {
    std::map<Slot, std::size_t> held;
    std::size_t total = 0;
    std::size_t peak = 0;
    for (const Step& step : plan.steps) {
      if (step.program) add_segment(*step.program);
      footprint_.is_estimate |= step.node != nullptr && !step.node->defines.empty();
      std::size_t results = 0;
      for (const Slot slot : step.outputs) results += held[slot] = bytes_of(plan.graph->type(plan.slots[slot].value));
      for (const Plan& region : step.regions) {
        // A branch's results become the step's. A loop holds the last iteration's too.
        peak = std::max(peak, total + peak_between_steps(region) + (step.kind == Step::Kind::Loop ? results : 0));
      }
      peak = std::max(peak, total += results);
      for (const Slot slot : step.released) total -= held[slot];
    }
    return peak;
  }

  const ir::Bindings& symbols_;
  Footprint footprint_;
  std::size_t arena_ = 0;
  std::map<std::pair<const void*, DType>, std::size_t> weights_;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const ir::Bindings& symbols) { return Accountant(symbols).account(plan); }

}  // namespace smelt::runtime

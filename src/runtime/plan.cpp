#include "runtime/plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/analysis.hpp"
#include "reference/host/host_calls.hpp"
#include "runtime/handover.hpp"
#include "runtime/stages.hpp"

namespace smelt::runtime {
namespace {

/// What a graph's caller knows of one input before any run.
struct Known {
  const Tensor* constant = nullptr;
  bool on_host = false;
  bool has_channels_last = false;
};

class Planner {
 public:
  Planner(const ir::Graph& graph, backends::Backend& backend, const Plugins& plugins, const std::vector<Known>& inputs)
      : graph_(graph), backend_(backend), plugins_(plugins), uses_(graph) {
    plan_.graph = &graph;
    for (std::size_t i = 0; i < graph.values.size(); ++i) {
      constants_.push_back(graph.constant(static_cast<ir::ValueId>(i)));
      on_host_.push_back(constants_.back() != nullptr);
    }
    std::vector<bool> reordered_inputs;
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const ir::ValueId input = graph.inputs[i];
      const Known& known = inputs[i];
      slot_of(input);
      reordered_inputs.push_back(known.has_channels_last);
      on_host_[static_cast<std::size_t>(input)] = known.on_host;
      if (known.constant != nullptr && ir::static_dims(graph.shape(input)) == known.constant->shape()) {
        constants_[static_cast<std::size_t>(input)] = known.constant;
      }
    }
    has_channels_last_ = choose_channels_last(graph, backend, reordered_inputs);
  }

  Plan finish(bool is_loop_body) {
    const std::vector<Runner> runners = choose_runners(graph_, backend_, on_host_, is_loop_body);
    for (const Stage& stage : assign_stages(graph_, runners)) {
      for (const std::size_t position : stage.own) add_own_step(graph_.nodes[position], runners[position]);
      add_segment(stage.segment);
    }
    plan_.outputs = slots_of(graph_.outputs);
    for (std::size_t i = plan_.outputs.size(); i-- > 0;) plan_.slots[plan_.outputs[i]].output = static_cast<int>(i);
    mark_last_uses();
    return std::move(plan_);
  }

 private:
  Slot slot_of(ir::ValueId value) {
    const auto [entry, is_new] = slots_.try_emplace(value, plan_.slots.size());
    if (is_new) {
      plan_.slots.push_back({value});
      if (const Tensor* constant = graph_.constant(value)) plan_.constants.emplace_back(entry->second, constant);
    }
    return entry->second;
  }

  std::vector<Slot> slots_of(const std::vector<ir::ValueId>& values) {
    std::vector<Slot> slots;
    slots.reserve(values.size());
    for (const ir::ValueId value : values) slots.push_back(slot_of(value));
    return slots;
  }

  /// What a region knows of its inputs, when those from `first` on are the node's, unchanged.
  std::vector<Known> known_captures(const ir::Node& node, std::size_t first) const {
    std::vector<Known> known(node.inputs.size());
    for (std::size_t i = first; i < known.size(); ++i) {
      const auto input = static_cast<std::size_t>(node.inputs[i]);
      known[i] = {constants_[input], on_host_[input], has_channels_last_[input]};
    }
    return known;
  }

  void add_own_step(const ir::Node& node, Runner runner) {
    const auto holds_strings = [&](ir::ValueId value) { return graph_.dtype(value) == DType::String; };
    Step step{.kind = runner == Runner::Steering ? Step::Kind::Steering : Step::Kind::Host,
              .node = &node,
              .reads_strings = std::ranges::any_of(node.inputs, holds_strings),
              .inputs = slots_of(node.inputs),
              .outputs = slots_of(node.outputs)};
    if (node.as<ir::Require>()) {
      step.kind = Step::Kind::Require;
    } else if (const SmeltOperator* op = find_plugin_operator(plugins_, node)) {
      step.kind = Step::Kind::Plugin;
      step.plugin = op;
      step.takes_device_tensors = runs_on_gpu(*op, node, backend_.device());
    } else if (node.as<ir::HostCall>()) {
      step.takes_device_tensors = reference::host_function_of(node).passes_tensors_on;
    } else if (node.as<ir::If>()) {
      step.kind = Step::Kind::If;
      std::vector<Known> known = known_captures(node, 1);
      known.erase(known.begin());
      for (const ir::Graph* branch : node.regions()) {
        step.regions.push_back(Planner(*branch, backend_, plugins_, known).finish(false));
      }
    } else if (const auto* loop = node.as<ir::Loop>()) {
      step.kind = Step::Kind::Loop;
      std::vector<Known> known = known_captures(node, 2 + static_cast<std::size_t>(loop->carried_count));
      known[0].on_host = known[1].on_host = true;
      step.regions.push_back(Planner(loop->body, backend_, plugins_, known).finish(true));
    }
    plan_.steps.push_back(std::move(step));
  }

  /// `positions` are sorted.
  bool leaves_segment(ir::ValueId value, const std::vector<std::size_t>& positions) const {
    return uses_.is_output(value) || std::ranges::any_of(uses_.users(value), [&](int user) {
             return !std::ranges::binary_search(positions, static_cast<std::size_t>(user));
           });
  }

  void add_segment(const std::vector<std::size_t>& positions) {
    Step step;
    ir::Graph segment;
    ir::Builder builder(segment);
    std::unordered_map<ir::ValueId, ir::ValueId> inner;
    const auto bring_in = [&](ir::ValueId outer) {
      if (const Tensor* constant = constants_[static_cast<std::size_t>(outer)]) return segment.add_constant(*constant);
      step.inputs.push_back(slot_of(outer));
      if (!has_channels_last_[static_cast<std::size_t>(outer)]) return builder.input(graph_.type(outer));
      return move_channels_back(builder, builder.input(with_channels_last(graph_.type(outer))));
    };
    for (const std::size_t position : positions) {
      ir::Node node = graph_.nodes[position];
      builder.set_origins(node.origins);
      for (ir::ValueId& input : node.inputs) {
        if (!inner.contains(input)) inner[input] = bring_in(input);
        input = inner[input];
      }
      for (ir::ValueId& output : node.outputs) {
        const ir::ValueId outer = output;
        output = inner[outer] = segment.add_value({});
        segment.values.back() = graph_.values[static_cast<std::size_t>(outer)];
      }
      segment.nodes.push_back(std::move(node));
      for (const ir::ValueId outer : graph_.nodes[position].outputs) {
        if (!leaves_segment(outer, positions)) continue;
        const bool is_reordered = has_channels_last_[static_cast<std::size_t>(outer)];
        segment.outputs.push_back(is_reordered ? move_channels_last(builder, inner[outer]) : inner[outer]);
        step.outputs.push_back(slot_of(outer));
      }
    }
    if (segment.outputs.empty()) return;
    step.program = backend_.compile(std::move(segment));
    plan_.steps.push_back(std::move(step));
  }

  void mark_last_uses() {
    std::vector<bool> needed_later(plan_.slots.size());
    for (const Slot slot : plan_.outputs) needed_later[slot] = true;
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      for (const std::vector<Slot>* slots : {&step->inputs, &step->outputs}) {
        for (const Slot slot : *slots) {
          if (!needed_later[slot]) step->released.push_back(slot);
          needed_later[slot] = true;
        }
      }
    }
  }

  const ir::Graph& graph_;
  backends::Backend& backend_;
  const Plugins& plugins_;
  ir::UseIndex uses_;
  std::vector<const Tensor*> constants_;  // by value, captured ones included
  std::vector<bool> on_host_;
  std::vector<bool> has_channels_last_;
  std::unordered_map<ir::ValueId, Slot> slots_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const ir::Graph& graph, backends::Backend& backend, const Plugins& plugins) {
  return Planner(graph, backend, plugins, std::vector<Known>(graph.inputs.size())).finish(false);
}

}  // namespace smelt::runtime

#include "backends/cpu/anchors.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/onednn/onednn.hpp"
#include "base/fail.hpp"
#include "ir/builder.hpp"
#include "passes/expand_anchors.hpp"

namespace smelt::backends::cpu {
namespace {

/// An anchor, then its epilogue as a Map over the output in place.
class KernelPair : public Kernel {
 public:
  KernelPair(std::unique_ptr<Kernel> first, std::unique_ptr<Kernel> second)
      : first_(std::move(first)), second_(std::move(second)) {}

  void run(const Memory& memory) const override {
    first_->run(memory);
    second_->run(memory);
  }
  std::size_t scratch_bytes() const override { return std::max(first_->scratch_bytes(), second_->scratch_bytes()); }
  std::string tactic() const override { return first_->tactic() + ", then " + second_->tactic(); }

 private:
  std::unique_ptr<Kernel> first_;
  std::unique_ptr<Kernel> second_;
};

// The anchor without its epilogue as a Map, which serves whatever the sizes turn out to be.
std::unique_ptr<Kernel> make_expanded_kernel(const Site& site, const ir::Node& node) {
  const ir::Graph& outer = site.schedule.graph;
  ir::Graph graph;
  ir::Builder builder(graph);
  for (int slot = 0; slot < node.anchor()->own_input_count(); ++slot) builder.input(outer.type(node.inputs[slot]));
  graph.outputs = {builder.add(node.primitive, graph.inputs, outer.type(node.outputs[0]))};
  graph.nodes[0].anchor()->epilogue = {};
  passes::expand_anchors(graph, [](const ir::Graph&, const ir::Node&) { return true; });
  ensure(graph.nodes.size() == 1, "an anchor expands to one Map");
  std::vector<ir::ValueId> operands;
  for (const ir::ValueId input : graph.nodes[0].inputs) operands.push_back(node.inputs[input]);
  return make_map_kernel(site, node, *graph.nodes[0].as<ir::Map>(), operands, site.view(node.outputs[0]));
}

AnchorProblem problem_of(const Site& site, const ir::Node& node) {
  AnchorProblem problem{.conv = node.as<ir::Conv>(),
                        .input = site.view(node.inputs[0]),
                        .weights = site.view(node.inputs[1]),
                        .output = site.view(node.outputs[0])};
  if (problem.conv != nullptr) problem.pads = ir::evaluate(problem.conv->pads, site.symbols);
  if (node.anchor()->has_bias) problem.bias = site.view(node.inputs[2]);
  return problem;
}

}  // namespace

bool runs_as_map(const ir::Graph& graph, const ir::Node& node) {
  const auto is_f32 = [&](ir::ValueId value) { return graph.dtype(value) == DType::F32; };
  return !std::ranges::all_of(node.inputs, is_f32) || !is_f32(node.outputs[0]);
}

bool takes_epilogue(const ir::Graph& graph, const ir::Node& node) { return graph.dtype(node.outputs[0]) == DType::F32; }

std::optional<passes::Demand> layout_demand(const ir::Graph& graph, const ir::Node& node, int slot) {
  if (slot >= node.anchor()->own_input_count()) return std::nullopt;
  const ir::ValueId value = slot == passes::kResultSlot ? node.outputs[0] : node.inputs[slot];
  const int rank = graph.type(value).rank();
  if (slot == 2) return passes::Demand{passes::row_major(rank)};
  if (node.as<ir::Conv>() != nullptr) {
    if (slot == 1) return std::nullopt;
    return passes::Demand{passes::channels_last(rank)};
  }
  const auto has_dense_lines = [slot](const passes::Layout& layout, const ir::Shape& /*shape*/) {
    return layout.strides.back() == 1 || (slot != passes::kResultSlot && layout.strides.end()[-2] == 1);
  };
  return passes::Demand{.order = passes::row_major(rank), .also_accepts = has_dense_lines};
}

std::unique_ptr<Kernel> make_anchor_kernel(const Site& site, const ir::Node& node) {
  const AnchorProblem problem = problem_of(site, node);
  std::unique_ptr<Kernel> kernel;
  if (element_count(problem.input.dims) != 0 && element_count(problem.weights.dims) != 0) {
    kernel = make_onednn_kernel(site, problem);
  }
  if (!kernel) kernel = make_expanded_kernel(site, node);
  const ir::Body& epilogue = node.anchor()->epilogue;
  if (epilogue.empty()) return kernel;
  return std::make_unique<KernelPair>(std::move(kernel),
                                      make_map_kernel(site, node, {epilogue}, node.inputs, problem.output));
}

}  // namespace smelt::backends::cpu

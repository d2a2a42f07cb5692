#include "backends/cpu/anchors.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/gemm/gemm.hpp"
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

// Our own kernels finish each tile as it is made and take slices of wider tensors. oneDNN has the other geometries.
bool uses_panels(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  return conv == nullptr || (conv->groups == 1 && !conv->transposed);
}

std::unique_ptr<Kernel> make_panel_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  std::unique_ptr<Kernel> kernel = make_winograd_kernel(site, problem, ops);
  return kernel ? std::move(kernel) : make_gemm_kernel(site, problem, ops);
}

// Channels last, perhaps as a slice of a wider image.
bool has_even_pixels(const passes::Layout& layout, const ir::Shape& shape) {
  ir::Index at = ir::coords_of(shape);
  const ir::Expr address = ir::dot(at, layout.strides) - at[1];
  ir::Shape pixels = shape;
  at.erase(at.begin() + 1);
  pixels.erase(pixels.begin() + 1);
  return address == ir::flatten(at, pixels) * layout.strides.back();
}

bool has_dense_rows(const passes::Layout& layout, const ir::Shape& /*shape*/) { return layout.strides.back() == 1; }

}  // namespace

bool runs_as_map(const ir::Graph& graph, const ir::Node& node) {
  const auto is_f32 = [&](ir::ValueId value) { return graph.dtype(value) == DType::F32; };
  return !std::ranges::all_of(node.inputs, is_f32) || !is_f32(node.outputs[0]);
}

bool takes_epilogue(const ir::Graph& graph, const ir::Node& node) { return graph.dtype(node.outputs[0]) == DType::F32; }

std::optional<passes::Demand> layout_demand(const ir::Graph& graph, const ir::Node& node, int slot) {
  // The weights are packed from any layout, and the epilogue is a Map if it must be.
  if (slot == 1 || slot >= node.anchor()->own_input_count()) return std::nullopt;
  const int rank = graph.type(slot == passes::kResultSlot ? node.outputs[0] : node.inputs[slot]).rank();
  if (slot == 2) return passes::Demand{passes::row_major(rank)};
  if (node.as<ir::MatMul>() != nullptr) return passes::Demand{passes::row_major(rank), 1, has_dense_rows};
  return passes::Demand{passes::channels_last(rank), 1, uses_panels(node) ? has_even_pixels : nullptr};
}

std::unique_ptr<Kernel> make_anchor_kernel(const Site& site, const ir::Node& node) {
  const AnchorProblem problem = problem_of(site, node);
  std::unique_ptr<Kernel> kernel;
  if (element_count(problem.input.dims) != 0 && element_count(problem.weights.dims) != 0) {
    if (const std::optional<PostOps> ops = uses_panels(node) ? recognise_post_ops(site, node) : std::nullopt) {
      if (auto fused = make_panel_kernel(site, problem, *ops)) return fused;
    }
    kernel = uses_panels(node) ? make_panel_kernel(site, problem, {}) : make_onednn_kernel(site, problem);
  }
  if (!kernel) kernel = make_expanded_kernel(site, node);
  const ir::Body& epilogue = node.anchor()->epilogue;
  if (epilogue.empty()) return kernel;
  return std::make_unique<KernelPair>(std::move(kernel),
                                      make_map_kernel(site, node, {epilogue}, node.inputs, problem.output));
}

}  // namespace smelt::backends::cpu

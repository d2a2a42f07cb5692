#include "backends/cpu/anchors.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/cpu/conv/byte_windows.hpp"
#include "backends/cpu/conv/conv.hpp"
#include "backends/cpu/gemm/bfloat_panels.hpp"
#include "backends/cpu/gemm/gemm.hpp"
#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/gemm/planar_bytes.hpp"
#include "backends/cpu/map/map_kernel.hpp"
#include "backends/cpu/map/tile_program.hpp"
#include "base/fail.hpp"
#include "ir/builder.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/fusion/expand_anchors.hpp"
#include "passes/fusion/inline_maps.hpp"

namespace smelt::backends::cpu {
namespace {

/// An anchor, then its epilogue as a Map. The sums lie in the output or, if that has another type, in scratch memory.
class KernelPair : public Kernel {
 public:
  KernelPair(std::unique_ptr<Kernel> first, std::unique_ptr<Kernel> second, std::size_t sum_bytes)
      : first_(std::move(first)), second_(std::move(second)), sum_bytes_(sum_bytes) {}

  void run(const Memory& memory) const override {
    std::vector<std::byte*> buffers;
    Memory own = memory;
    if (sum_bytes_ != 0) {
      buffers.assign(memory.buffers.begin(), memory.buffers.end());
      buffers.push_back(memory.scratch);
      own = {buffers, memory.scratch + sum_bytes_};
    }
    first_->run(own);
    second_->run(own);
  }
  std::size_t scratch_bytes() const override {
    return sum_bytes_ + std::max(first_->scratch_bytes(), second_->scratch_bytes());
  }
  std::string tactic() const override { return first_->tactic() + ", then " + second_->tactic(); }

 private:
  std::unique_ptr<Kernel> first_;
  std::unique_ptr<Kernel> second_;
  std::size_t sum_bytes_;
};

// The anchor without its epilogue as a Map, which serves whatever the sizes turn out to be.
std::unique_ptr<Kernel> make_expanded_kernel(const Site& site, const ir::Node& node, const View& sums) {
  const ir::Graph& outer = site.schedule.graph;
  ir::Graph graph;
  ir::Builder builder(graph);
  for (int slot = 0; slot < node.anchor()->own_input_count(); ++slot) builder.input(outer.type(node.inputs[slot]));
  graph.outputs = {builder.add(node.primitive, graph.inputs, {sums.dtype, outer.shape(node.outputs[0])})};
  graph.nodes[0].anchor()->epilogue = {};
  if (auto* conv = graph.nodes[0].as<ir::Conv>()) conv->weight_kinds.reset();
  passes::expand_anchors(graph, [](const ir::Graph&, const ir::Node&) { return true; });
  ensure(graph.nodes.size() == 1, "an anchor expands to one Map");
  std::vector<ir::ValueId> operands;
  for (const ir::ValueId input : graph.nodes[0].inputs) operands.push_back(node.inputs[input]);
  return make_map_kernel(site, node, *graph.nodes[0].as<ir::Map>(), operands, sums);
}

AnchorProblem problem_of(const Site& site, const ir::Node& node) {
  AnchorProblem problem{.conv = node.as<ir::Conv>(),
                        .input = site.view(node.inputs[0]),
                        .weights = site.view(node.inputs[1]),
                        .output = site.view(node.outputs[0])};
  if (problem.conv != nullptr) problem.pads = ir::evaluate(problem.conv->pads, site.symbols);
  if (node.anchor()->has_bias) problem.bias = site.view(node.inputs[2]);
  problem.must_be_exact = std::ranges::any_of(node.body()->instructions, [&](const ir::Instruction& x) {
    return x.op == ir::Op::Cast && !is_float(x.dtype) && (*node.body())[x.args[0]].op == ir::Op::Accumulator;
  });
  return problem;
}

// Whether one kernel takes the whole of a product of bytes with its channels last.
bool has_integer_kernel(const ir::Graph& graph, const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  return conv == nullptr || (conv->groups == 1 && !conv->transposed) || has_byte_windows(graph, node);
}

std::unique_ptr<Kernel> make_product_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops) {
  if (problem.low_bit != nullptr) return make_low_bit_gemm_kernel(site, problem, ops);
  if (problem.conv != nullptr) {
    if (auto sliding = make_sliding_kernel(site, problem, ops)) return sliding;
    if (has_narrow_groups(problem)) return make_window_kernel(site, problem, ops);
    if (problem.conv->groups > 1) return make_kernel_by_groups(site, problem, ops, make_product_kernel);
    if (problem.conv->transposed) return make_transposed_kernel(site, problem, ops);
  }
  const bool is_direct = problem.must_be_exact || problem.weights.dtype == DType::BF16;
  std::unique_ptr<Kernel> kernel = is_direct ? nullptr : make_winograd_kernel(site, problem, ops);
  return kernel ? std::move(kernel) : make_gemm_kernel(site, problem, ops);
}

// Channels last, perhaps as a slice of a wider image.
bool has_even_pixels(const schedule::Layout& layout, const ir::Shape& shape) {
  ir::Index at = ir::coords_of(shape);
  const ir::Expr address = ir::dot(at, layout.strides) - at[1];
  ir::Shape pixels = shape;
  at.erase(at.begin() + 1);
  pixels.erase(pixels.begin() + 1);
  return address == ir::flatten(at, pixels) * layout.strides.back();
}

bool has_dense_rows(const schedule::Layout& layout, const ir::Shape& /*shape*/) { return layout.strides.back() == 1; }

bool is_byte_product(const ir::Graph& graph, const ir::Node& node) {
  return is_byte(graph.dtype(node.inputs[0])) && graph.dtype(node.inputs[1]) == DType::I8 && !node.anchor()->has_bias &&
         (!node.anchor()->epilogue.empty() || graph.dtype(node.outputs[0]) == DType::I32);
}

bool is_wide_product(const ir::Graph& graph, const ir::Node& node) {
  const DType dtype = graph.dtype(node.outputs[0]);
  return node.as<ir::MatMul>() != nullptr && dtype != DType::F32 && bits_of(dtype) >= 32 &&
         std::ranges::all_of(node.inputs, [&](ir::ValueId input) { return graph.dtype(input) == dtype; });
}

// A depthwise convolution that does better in the interpreter, whose vectors run along the pixels: ours would be nearly
// empty, or it alone would have a planar input transposed.
bool is_plane_filter(const ir::Graph& graph, const ir::Node& node) {
  constexpr std::int64_t kMostPlanes = 4;
  constexpr std::int64_t kShortestRow = 24;
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->transposed || conv->strides.back() > 2 || !node.body()->empty() ||
      graph.shape(node.inputs[0])[1] != conv->groups || graph.shape(node.outputs[0])[1] != conv->groups) {
    return false;
  }
  if (conv->groups <= kMostPlanes) return true;
  return std::ranges::count(graph.inputs, node.inputs[0]) > 0 && graph.dtype(node.inputs[0]) == DType::F32 &&
         graph.likely(graph.shape(node.outputs[0]).back()) >= kShortestRow &&
         graph.likely(ir::product(passes::summed_extents(graph, node))) <= kMostPooledTaps &&
         std::ranges::count_if(graph.nodes, [](const ir::Node& other) { return other.anchor() != nullptr; }) == 1;
}

bool is_empty(const AnchorProblem& problem) {
  return element_count(problem.input.dims) == 0 || element_count(problem.weights.dims) == 0;
}

// Dense sums in the buffer that a KernelPair adds.
View scratch_sums(const Site& site, const AnchorProblem& problem, DType dtype, bool is_planar = false) {
  return dense_view(static_cast<int>(site.schedule.buffers.size()), dtype, problem.output.dims,
                    problem.conv != nullptr && !is_planar);
}

std::unique_ptr<Kernel> with_epilogue(const Site& site, const ir::Node& node, ir::Body epilogue,
                                      std::unique_ptr<Kernel> product, const View& sums) {
  MapProblem problem{.output = site.view(node.outputs[0])};
  const bool is_in_place = sums.buffer == problem.output.buffer;
  if (epilogue.empty() && is_in_place) return product;
  if (epilogue.empty()) epilogue.instructions = {{.op = ir::Op::Accumulator, .type = ir::register_type(sums.dtype)}};
  for (const ir::ValueId operand : node.inputs) problem.operands.push_back(site.view(operand));
  problem.operands.push_back(sums);
  const std::int64_t sum_bytes =
      is_in_place ? 0 : round_up(element_count(sums.dims) * static_cast<std::int64_t>(size_of(sums.dtype)), 64);
  return std::make_unique<KernelPair>(std::move(product), make_map_kernel(site, node, epilogue, problem, site.threads),
                                      sum_bytes);
}

std::unique_ptr<Kernel> make_float_kernel(const Site& site, const ir::Node& node, AnchorProblem problem) {
  if (problem.output.dtype != DType::F32 || (problem.conv != nullptr && !MatrixView::of(problem.output, true)))
    problem.output = scratch_sums(site, problem, DType::F32);
  std::unique_ptr<Kernel> kernel;
  const bool is_mended = problem.conv != nullptr && problem.conv->weight_kinds;
  if (!is_empty(problem)) {
    if (const std::optional<PostOps> ops = is_mended ? std::nullopt : recognise_post_ops(site, node)) {
      if (auto fused = make_product_kernel(site, problem, *ops)) {
        return with_epilogue(site, node, {}, std::move(fused), problem.output);
      }
    }
    kernel = make_product_kernel(site, problem, {});
  }
  ensure(kernel != nullptr || problem.low_bit == nullptr, "a product with packed weights has dense rows");
  if (!kernel) kernel = make_expanded_kernel(site, node, problem.output);
  if (is_mended) kernel = with_mended_sums(problem, std::move(kernel));
  return with_epilogue(site, node, node.anchor()->epilogue, std::move(kernel), problem.output);
}

std::unique_ptr<Kernel> make_integer_kernel(const Site& site, const ir::Node& node, AnchorProblem problem) {
  const ir::Body& epilogue = node.anchor()->epilogue;
  const bool is_planar = lies_planar(problem);
  problem.output = scratch_sums(site, problem, DType::I32, is_planar);
  std::unique_ptr<Kernel> kernel;
  if (!is_empty(problem) && (is_planar || has_integer_kernel(site.schedule.graph, node))) {
    if (auto fused = make_integer_gemm_kernel(site, problem, node, /*applies_epilogue=*/true)) return fused;
    kernel = make_integer_gemm_kernel(site, problem, node, /*applies_epilogue=*/false);
  } else if (!is_empty(problem) && !problem.conv->transposed) {
    kernel = make_kernel_by_groups(site, problem, {}, [&](const Site& own, const AnchorProblem& group, const PostOps&) {
      return make_integer_gemm_kernel(own, group, node, /*applies_epilogue=*/false);
    });
  }
  if (!kernel) kernel = make_expanded_kernel(site, node, problem.output);
  return with_epilogue(site, node, epilogue, std::move(kernel), problem.output);
}

std::unique_ptr<Kernel> make_wide_kernel(const Site& site, const ir::Node& node, AnchorProblem problem) {
  if (problem.output.dtype != problem.input.dtype) problem.output = scratch_sums(site, problem, problem.input.dtype);
  std::unique_ptr<Kernel> kernel = is_empty(problem) ? nullptr : make_wide_gemm_kernel(site, problem);
  if (!kernel) kernel = make_expanded_kernel(site, node, problem.output);
  return with_epilogue(site, node, node.anchor()->epilogue, std::move(kernel), problem.output);
}

// Passes ask about a node while they rebuild the graph, when its readers are not there to be seen.
std::set<ir::ValueId> planar_results(const ir::Graph& graph) {
  std::set<ir::ValueId> planar;
  for (const ir::Node& node : graph.nodes) {
    if (node.anchor() != nullptr && is_byte_product(graph, node) && stays_planar(graph, node))
      planar.insert(node.outputs[0]);
  }
  return planar;
}

std::optional<schedule::Demand> layout_demand(const ir::Graph& graph, const ir::Node& node, int slot, bool is_planar) {
  if (node.anchor() == nullptr) {
    const bool is_free = slot != 0 && slot != schedule::kResultSlot;
    return is_free ? std::nullopt : std::optional(schedule::Demand{schedule::row_major(4), 1, has_dense_rows});
  }
  // The weights are packed from any layout, and the epilogue is a Map if it must be.
  if (slot == 1 || slot >= node.anchor()->own_input_count()) return std::nullopt;
  const int rank = graph.type(slot == schedule::kResultSlot ? node.outputs[0] : node.inputs[slot]).rank();
  if (slot == 2) return schedule::Demand{schedule::row_major(rank)};
  if (node.as<ir::MatMul>() != nullptr) return schedule::Demand{schedule::row_major(rank), 1, has_dense_rows};
  if (slot == 0 && is_planar) return schedule::Demand{schedule::row_major(rank)};
  // An epilogue's own pass, or its blocks, can lay the result out in any way.
  const auto any_layout = [](const schedule::Layout&, const ir::Shape&) { return true; };
  if (slot != 0 && (!node.body()->empty() || is_byte_product(graph, node)))
    return schedule::Demand{is_planar ? schedule::row_major(rank) : schedule::channels_last(rank), 1, any_layout};
  return schedule::Demand{schedule::channels_last(rank), 1, has_even_pixels};
}

}  // namespace

passes::ProductTest integer_products_in_floats(const ir::Graph& whole) {
  constexpr std::int64_t kLongestExactSum = (1 << 24) / (UINT8_MAX * -INT8_MIN);
  return [planar = planar_results(whole)](const ir::Graph& graph, const ir::Node& node) {
    return is_byte_product(graph, node) && !has_integer_kernel(graph, node) && !planar.contains(node.outputs[0]) &&
           ir::product(passes::summed_extents(graph, node)).bounds().high <= kLongestExactSum;
  };
}

void drop_casts_of_sums(ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    if (node.anchor() == nullptr || node.body()->empty() || !is_byte_product(graph, node)) continue;
    ir::Body& epilogue = *node.body();
    for (ir::Instruction& x : epilogue.instructions) {
      if (x.op == ir::Op::Cast && x.dtype == DType::I32 && epilogue[x.args[0]].op == ir::Op::Accumulator)
        x = epilogue[x.args[0]];
    }
    ir::BodyBuilder builder(graph, {node.inputs[0], node.inputs[1]});
    auto [body, operands] =
        builder.finish(builder.splice(epilogue, node.inputs, ir::coords_of(graph.shape(node.outputs[0]))));
    epilogue = std::move(body);
    node.inputs = std::move(operands);
  }
}

bool runs_as_map(const ir::Graph& graph, const ir::Node& node) {
  const auto is_f32 = [&](ir::ValueId value) { return graph.dtype(value) == DType::F32; };
  if (is_plane_filter(graph, node)) return true;
  if (multiplies_bfloats(graph, node)) return false;
  return !is_byte_product(graph, node) && !is_wide_product(graph, node) &&
         !std::all_of(node.inputs.begin(), node.inputs.begin() + node.anchor()->own_input_count(), is_f32);
}

schedule::LayoutRule layout_rule(const ir::Graph& whole) {
  std::set<ir::ValueId> sampled;
  for (const ir::Node& node : whole.nodes) {
    if (node.as<ir::Map>() != nullptr && passes::samples(*node.body())) sampled.insert(node.outputs[0]);
  }
  return [planar = planar_results(whole), sampled](const ir::Graph& graph, const ir::Node& node, int slot) {
    // The patches of a deformable convolution are gathered with vectors along the pixels.
    if (slot == 1 && node.as<ir::MatMul>() != nullptr && sampled.contains(node.inputs[1]))
      return std::optional(schedule::Demand{schedule::row_major(graph.type(node.inputs[1]).rank()), 1, has_dense_rows});
    return layout_demand(graph, node, slot, planar.contains(node.outputs[0]));
  };
}

std::unique_ptr<Kernel> make_anchor_kernel(const Site& site, const ir::Node& node, const ir::PackedWeights* low_bit) {
  AnchorProblem problem = problem_of(site, node);
  problem.low_bit = low_bit;
  if (problem.input.dtype == DType::F32) return make_float_kernel(site, node, problem);
  return bits_of(problem.input.dtype) == 8 ? make_integer_kernel(site, node, problem)
                                           : make_wide_kernel(site, node, problem);
}

}  // namespace smelt::backends::cpu

#include "backends/cuda/prepare.hpp"

#include "backends/cuda/ops/control_flow/control_flow.hpp"
#include "backends/cuda/ops/gemm/gemm_rules.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/conv/merge_summed_convs.hpp"
#include "passes/conv/reshape_convs.hpp"
#include "passes/conv/space_to_depth.hpp"
#include "passes/fusion/dissolve_concats.hpp"
#include "passes/fusion/expand_anchors.hpp"
#include "passes/fusion/fuse.hpp"
#include "passes/fusion/fuse_quantizers.hpp"
#include "passes/fusion/inline_maps.hpp"
#include "passes/fusion/match_attention.hpp"
#include "passes/fusion/merge_projections.hpp"
#include "passes/fusion/rejoin_slices.hpp"
#include "passes/fusion/shrink_broadcasts.hpp"
#include "passes/fusion/split_reductions.hpp"
#include "passes/precision/narrow_storage.hpp"
#include "passes/precision/widen_anchors.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr std::int64_t kLargestHeadBytes = 512;
// A smaller sum stays in the L2 cache, and its terms are better computed side by side.
constexpr std::int64_t kLeastElementsWorthMerging = std::int64_t{6} << 20U;

std::optional<DType> narrow_type(Precision precision) {
  if (precision == Precision::Fp16 || precision == Precision::Int8 || precision == Precision::Fp8) return DType::F16;
  return precision == Precision::Bf16 ? std::optional(DType::BF16) : std::nullopt;
}

// Floats of one type, or 8-bit integers with a 32-bit sum.
bool has_tile_types(const ir::Graph& graph, const ir::Node& anchor) {
  const DType left = graph.dtype(anchor.inputs[0]);
  const DType right = graph.dtype(anchor.inputs[1]);
  if (!is_factor_type(left) || !is_factor_type(right)) return false;
  return is_float(left) ? right == left
                        : graph.dtype(anchor.outputs.front()) == DType::I32 && !anchor.anchor()->has_bias;
}

// Tiles pay only where a group has the channels to fill them.
bool is_better_as_map(const ir::Graph& graph, const ir::Node& anchor) {
  if (!has_tile_types(graph, anchor)) return true;
  if (suits_depthwise(graph, anchor)) return false;
  const auto* conv = anchor.as<ir::Conv>();
  const ir::Shape summed = passes::summed_extents(graph, anchor);
  const bool one_short_column = GemmView(graph, anchor).columns() == 1 && ir::product(summed).bounds().high <= 64;
  // An outer product, such as a rotary embedding's angles, must not have its factors rounded.
  const bool is_outer = conv == nullptr && summed.front().bounds().high <= 4;
  return one_short_column || is_outer || (conv != nullptr && conv->groups > 1 && summed.back().bounds().high < 8);
}

// Beside its sum's own kind of number, an epilogue may quantise or dequantise.
bool takes_epilogue(const ir::Graph& graph, const ir::Node& fused) {
  const DType result = graph.dtype(fused.outputs.front());
  const DType type = ir::register_type(result);
  return type == DType::F32 || type == ir::register_type(graph.dtype(fused.inputs[0])) || result == DType::I8 ||
         result == DType::U8;
}

std::optional<schedule::Demand> demand_of(const Compilation& compilation, const ir::Graph& graph, const ir::Node& node,
                                          int slot) {
  if (node.as<ir::Attention>() != nullptr) {
    if (slot > 2) return std::nullopt;
    return tma_demand(schedule::row_major(4),
                      graph.dtype(slot == schedule::kResultSlot ? node.outputs.front() : node.inputs.front()));
  }
  if (uses_tensor_cores(compilation, graph, node)) return tensor_core_demand(graph, node, slot);
  if (slot == 0 && suits_depthwise(graph, node)) {
    return schedule::Demand{schedule::channels_last(graph.type(node.inputs[0]).rank()), 1,
                            [](const schedule::Layout& layout, const ir::Shape&) { return layout.strides[1] == 1; }};
  }
  // The plain kernel reads any layout, but coalesces best with the channels innermost.
  if (node.as<ir::Conv>() == nullptr || slot != schedule::kResultSlot) return std::nullopt;
  return schedule::Demand{schedule::channels_last(graph.type(node.outputs.front()).rank()), 1,
                          [](const schedule::Layout&, const ir::Shape&) { return true; }};
}

void widen_constant(const Tensor& narrow, Tensor& wide) {
  std::int64_t position = 0;
  for (float& value : wide.elements<float>())
    value = static_cast<float>(reference::element(narrow, position++).as_float());
}

// They multiply integers exactly, so those suit them at any precision.
bool has_tensor_cores(const Compilation& compilation, DType factor) {
  return compilation.target.multiplies(factor) && (compilation.precision != Precision::Fp32 || !is_float(factor));
}

}  // namespace

bool uses_tensor_cores(const Compilation& compilation, const ir::Graph& graph, const ir::Node& anchor) {
  const DType factor = graph.dtype(anchor.inputs[0]);
  if (factor == DType::F32 && compilation.pins.covers_product(anchor)) return false;
  return has_tensor_cores(compilation, factor) && suits_tensor_cores(graph, anchor);
}

void plan_arithmetic(Compilation& compilation, ir::Graph& graph) {
  compilation.pins.note_products(graph);
  const std::optional<DType> narrow =
      passes::has_own_half_products(graph) ? std::nullopt : narrow_type(compilation.precision);
  const auto as_factor = [&](DType dtype) { return dtype == DType::F32 ? narrow.value_or(dtype) : dtype; };
  const auto takes_attention = [&](DType dtype, const ir::Expr& key_size, const ir::Expr& value_size) {
    const auto element = static_cast<std::int64_t>(size_of(as_factor(dtype)));
    const auto fits = [&](const ir::Expr& size) {
      return size.is_constant() && size.constant() > 0 && size.constant() * element <= kLargestHeadBytes;
    };
    return element > 1 && has_tensor_cores(compilation, as_factor(dtype)) && fits(key_size) && fits(value_size);
  };
  const auto is_for_tensor_cores = [&](const ir::Node& conv) {
    return has_tile_types(graph, conv) && has_tensor_cores(compilation, as_factor(graph.dtype(conv.inputs[0]))) &&
           !compilation.pins.covers_product(conv);
  };
  if (compilation.precision == Precision::Fp32) passes::widen_anchors(graph, widen_constant);
  passes::reshape_convs(graph, is_for_tensor_cores);
  passes::expand_anchors(graph, is_better_as_map);
  passes::space_to_depth(graph, is_for_tensor_cores);
  passes::merge_summed_convs(
      graph, [&](const ir::Shape& sum) { return compilation.likely(ir::product(sum)) >= kLeastElementsWorthMerging; });
  passes::rejoin_slices(graph);
  passes::inline_maps(graph, passes::Inlining::Elementwise);
  passes::dissolve_concats(graph);
  passes::shrink_broadcasts(graph);
  passes::inline_maps(graph, passes::Inlining::Movement);
  passes::match_attention(graph, takes_attention, compilation.pins);
  passes::merge_projections(graph);
  passes::fuse(graph, takes_epilogue);
  // Again, for quantised products, which have only now gained their scales.
  passes::merge_projections(graph);
  passes::split_reductions(graph, compilation.target.multiprocessors,
                           [&](const ir::Expr& size) { return compilation.likely(size); });
  passes::inline_maps(graph, passes::Inlining::All);
  if (!narrow) return;
  passes::narrow_storage(graph, {*narrow, compilation.target.multiplies(DType::BF16) ? DType::BF16 : *narrow},
                         compilation.pins);
}

schedule::Schedule prepare(Compilation& compilation, ir::Graph graph) {
  plan_arithmetic(compilation, graph);
  passes::fuse_quantizers(graph);
  add_workspaces(graph);
  add_loop_workspaces(graph);
  return schedule::assign_layouts(std::move(graph), [&](const ir::Graph& g, const ir::Node& node, int slot) {
    return demand_of(compilation, g, node, slot);
  });
}

}  // namespace smelt::backends::cuda

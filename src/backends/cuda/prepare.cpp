#include "backends/cuda/prepare.hpp"

#include "backends/cuda/fusion/adjoin_projections.hpp"
#include "backends/cuda/fusion/fold_norms.hpp"
#include "backends/cuda/fusion/fuse_gates.hpp"
#include "backends/cuda/fusion/fuse_rotations.hpp"
#include "backends/cuda/fusion/fuse_statistics.hpp"
#include "backends/cuda/ops/attention/masks.hpp"
#include "backends/cuda/ops/depthwise/depthwise.hpp"
#include "backends/cuda/ops/gemm/gemm_view.hpp"
#include "backends/cuda/ops/generator.hpp"
#include "backends/cuda/ops/patch/patch_plan.hpp"
#include "every_pass.hpp"
#include "passes/analysis/contraction.hpp"
#include "passes/manager.hpp"
#include "reference/primitives.hpp"

namespace smelt::backends::cuda {
namespace {

constexpr std::int64_t kLargestHeadBytes = 512;
// A wider head has its scores worked out twice. That is slower than storing them only while the launches
// do not count, and the L2 cache holds most of them.
constexpr std::int64_t kWidestValues = 256;
constexpr std::int64_t kFewScores = 1 << 20;
constexpr std::int64_t kScoresInCache = 1 << 24;
constexpr std::int64_t kLargestWideHead = 512;
constexpr int kSharedBytesOfWideHead = 96 << 10;
// For each multiprocessor. A smaller sum stays in the L2 cache, and its terms are better computed side by side.
constexpr std::int64_t kLeastElementsWorthMerging = 47'000;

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

void widen_constant(const Tensor& narrow, Tensor& wide) {
  std::int64_t position = 0;
  for (float& value : wide.elements<float>())
    value = static_cast<float>(reference::element(narrow, position++).as_float());
}

bool takes_attention(const Compilation& compilation, DType factor, const ir::Expr& key_size,
                     const ir::Expr& value_size) {
  const auto element = static_cast<std::int64_t>(size_of(factor));
  const auto fits = [&](const ir::Expr& size) {
    const bool has_room =
        element == 2 && compilation.target.shared_bytes >= kSharedBytesOfWideHead && ir::is_multiple(value_size, 8);
    return size.is_constant() && size.constant() > 0 &&
           size.constant() <= (has_room ? kLargestWideHead : kLargestHeadBytes / element);
  };
  return element > 1 && compilation.target.has(kMmaSync) && compilation.has_tensor_cores(factor) && fits(key_size) &&
         fits(value_size);
}

void add_workspaces(const Compilation& compilation, ir::Graph& graph) {
  for (ir::Node& node : graph.nodes) {
    const auto workspace = node.as<ir::Concat>() ? nullptr : generator_for(compilation, graph, node).workspace;
    if (workspace == nullptr) continue;
    for (const ir::Type& type : workspace(compilation, graph, node)) node.outputs.push_back(graph.add_value(type));
  }
}

}  // namespace

void plan_arithmetic(Compilation& compilation, ir::Graph& graph) {
  using namespace passes;
  using ir::Graph;
  graph.hints = compilation.hints.front();
  compilation.pins.note_products(graph);
  if (compilation.precision != Precision::Fp32) {
    // What overflowed BF16 is next to FP32's limit.
    const bool are_extreme = compilation.precision == Precision::Bf16;
    compilation.pins.add_products(
        find_extreme_products(graph, are_extreme ? compilation.widened : decltype(compilation.widened){}));
  }
  const bool is_half_model = has_own_half_products(graph);
  const std::optional<DType> narrow = is_half_model ? std::nullopt : narrow_type(compilation.precision);
  const auto as_factor = [&](DType dtype) { return dtype == DType::F32 ? narrow.value_or(dtype) : dtype; };

  const auto is_large = [&](const ir::Shape& sum) {
    return graph.likely(ir::product(sum)) >= kLeastElementsWorthMerging * compilation.target.multiprocessors;
  };
  const auto is_for_tensor_cores = [&](const ir::Node& conv) {
    return has_tile_types(graph, conv) && compilation.has_tensor_cores(as_factor(graph.dtype(conv.inputs[0]))) &&
           !compilation.pins.covers_product(conv);
  };
  const auto is_worth_delaying = [&](const ir::Node& conv, const ir::Shape& repeated) {
    return is_for_tensor_cores(conv) && is_large(repeated);
  };
  const auto fuses_attention = [&](DType dtype, const ir::Expr& key_size, const ir::Expr& value_size,
                                   const ir::Expr& scores) {
    const bool is_faster_apart = value_size.bounds().high > kWidestValues && scores.bounds().low > kFewScores &&
                                 scores.bounds().high <= kScoresInCache;
    return !is_faster_apart && takes_attention(compilation, as_factor(dtype), key_size, value_size);
  };
  const auto stays_fused = [&](const ir::Node& attention, DType factor) {
    return takes_attention(compilation, factor, graph.shape(attention.inputs[0])[3],
                           graph.shape(attention.inputs[2])[3]);
  };
  const NarrowingRules rules{narrow.value_or(DType::F16), stays_fused, compilation.pins, compilation.widened};

  run_pipeline(
      "gpu", graph,
      {
          {"widen-anchors", [](Graph& g) { widen_anchors(g, widen_constant); },
           compilation.precision == Precision::Fp32},
          {"expand-fourier", expand_fourier},
          {"recognise-caches", recognise_caches},
          {"fold-upsampling", [&](Graph& g) { fold_upsampling(g, is_for_tensor_cores); }},
          {"delay-upsampling", [&](Graph& g) { delay_upsampling(g, is_worth_delaying); }},
          {"reshape-convs", [&](Graph& g) { reshape_convs(g, is_for_tensor_cores); }},
          {"expand-anchors", [](Graph& g) { expand_anchors(g, is_better_as_map); }},
          {"adapt-computed-weights", [&](Graph& g) { adapt_computed_weights(g, is_for_tensor_cores); }},
          {"space-to-depth", [&](Graph& g) { space_to_depth(g, is_for_tensor_cores); }},
          {"merge-summed-convs", [&](Graph& g) { merge_summed_convs(g, is_large); }},
          {"rejoin-slices", rejoin_slices},
          {"inline-elementwise", [](Graph& g) { inline_maps(g, Inlining::Elementwise); }},
          {"dissolve-concats", dissolve_concats},
          {"shrink-broadcasts", shrink_broadcasts},
          {"inline-movement", [](Graph& g) { inline_maps(g, Inlining::Movement); }},
          {"match-attention", [&](Graph& g) { match_attention(g, fuses_attention, compilation.pins); }},
          {"order-rows", order_rows},
          {"skip-unread-rows", skip_unread_rows},
          {"narrow-widened-factors", narrow_widened_factors, is_half_model && compilation.has_tensor_cores(DType::F16)},
          {"merge-projections", merge_projections},
          {"fuse", [](Graph& g) { fuse(g, takes_epilogue); }},
          // Again, for quantised products, which have only now gained their scales.
          {"merge-projections", merge_projections},
          {"merge-sibling-convs", [&](Graph& g) { merge_sibling_convs(g, is_for_tensor_cores); }},
          {"dissolve-small-concats", dissolve_small_concats},
          {"split-pools",
           [&](Graph& g) { split_pools_into_bands(g, std::bind_front(lines_of_band, std::cref(compilation.target))); },
           narrow.has_value() || is_half_model},
          {"split-reductions", [&](Graph& g) { split_reductions(g, compilation.target.multiprocessors); }},
          {"inline-all", [](Graph& g) { inline_maps(g, Inlining::All); }},
          {"sum-by-pieces", sum_by_pieces},
          {"narrow-storage", [&](Graph& g) { narrow_storage(g, rules); }, narrow.has_value()},
          // After narrowing, which knows a norm's range only while it is whole, and must leave its statistics alone.
          {"split-norms",
           [&](Graph& g) { split_norms(g, {compilation.target.multiprocessors}, find_measurable(compilation, g)); }},
      });
}

schedule::Schedule prepare(Compilation& compilation, ir::Graph graph) {
  plan_arithmetic(compilation, graph);
  compilation.decodes |= passes::has_cache(graph);
  // These give nodes further inputs and outputs, which only this back end knows and the verifier does not.
  passes::split_values(graph, kWidestValues);
  passes::fuse_quantizers(graph);
  fold_norms(compilation, graph);
  fuse_gates(compilation, graph);
  fuse_rotations(compilation, graph);
  fuse_statistics(compilation, graph);
  classify_mask_tiles(compilation, graph);
  if (compilation.target.has(kWgmma)) adjoin_projections(graph);
  add_workspaces(compilation, graph);
  schedule::Schedule schedule =
      schedule::assign_layouts(std::move(graph), [&](const ir::Graph& g, const ir::Node& node, int slot) {
        const auto demand = generator_for(compilation, g, node).demand;
        return demand != nullptr ? demand(g, node, slot) : std::nullopt;
      });
  passes::IrDump::write("gpu", "kernels", schedule.graph);
  return schedule;
}

}  // namespace smelt::backends::cuda

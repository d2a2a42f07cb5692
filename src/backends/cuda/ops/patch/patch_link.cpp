#include "backends/cuda/ops/patch/patch_link.hpp"

#include <algorithm>

#include "backends/cuda/ops/depthwise/depthwise.hpp"
#include "backends/cuda/ops/gemm/tensor_core_gemm.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;
using Kind = PatchLink::Kind;

constexpr std::int64_t kMostChannels = 4096;
constexpr std::int64_t kLongestReach = 16;
constexpr std::int64_t kLongestStride = 4;

// 0 unless it is a stack of images.
int channels_of(const ir::Graph& graph, ir::ValueId value) {
  const ir::Shape& shape = graph.shape(value);
  const bool suits =
      shape.size() == 4 && shape[1].is_constant() && shape[1].constant() <= kMostChannels && ir::product(shape) != 0;
  return suits ? static_cast<int>(shape[1].constant()) : 0;
}

bool can_be_requested(const schedule::Layout& layout) {
  return layout.strides[1] == 1 && ir::is_multiple(layout.offset, 8) && ir::is_multiple(layout.strides[0], 8) &&
         ir::is_multiple(layout.strides[2], 8) && ir::is_multiple(layout.strides[3], 8);
}

bool describe_conv(PatchLink& own) {
  const Lowering& lowering = own.link.lowering;
  const ir::Graph& graph = lowering.graph();
  const auto& conv = std::get<ir::Conv>(lowering.node.primitive);
  const Tensor* weights = graph.constant(lowering.input(1));
  const bool is_depthwise = suits_depthwise(graph, lowering.node);
  const bool is_dense = conv.groups == 1 && runs_on_tensor_cores(lowering.compilation, graph, lowering.node);
  if (weights == nullptr || (is_depthwise ? conv.weight_kinds.has_value() : !is_dense)) return false;
  own.kind = is_depthwise ? Kind::Depthwise : Kind::Conv;
  own.input = lowering.input(0);
  for (std::size_t axis = 0; axis < 2; ++axis)
    own.windows[axis] = {weights->shape()[2 + axis], conv.strides[axis], conv.dilations[axis], conv.pads[axis]};
  return true;
}

// The window that holds all of a Map's loads from its input, if each keeps to its image and its channel.
bool find_windows(PatchLink& own) {
  const ir::Node& map = own.link.lowering.node;
  const ir::Index at = ir::coords_of(own.shape());
  std::array<std::optional<ir::Interval>, 2> reaches;
  for (const ir::Instruction& load : map.body()->instructions) {
    if (load.op != ir::Op::Load || own.link.lowering.input(load.operand) != own.input) continue;
    if (load.index[0] != at[0] || load.index[1] != at[1]) return false;
    for (int axis = 0; axis < 2; ++axis) {
      const std::optional<Expr> stride = ir::stride_of(load.index[2 + axis], 2 + axis);
      std::optional<ir::Interval>& reach = reaches[axis];
      if (!stride || !stride->is_constant() || (reach && *stride != own.windows[axis].stride)) return false;
      const Expr tap = load.index[2 + axis] - *stride * at[2 + axis];
      const auto [low, high] = tap.bounds();
      if ((tap.coord_mask() & 0b1111U) != 0 || low < -kLongestReach || high > kLongestReach) return false;
      reach = reach ? ir::Interval{std::min(reach->low, low), std::max(reach->high, high)} : ir::Interval{low, high};
      own.windows[axis] = {reach->high - reach->low + 1, stride->constant(), 1, -reach->low};
    }
  }
  return reaches[0].has_value();
}

bool describe_map(PatchLink& own) {
  constexpr int kMostInstructions = 48;
  constexpr std::int64_t kMostTerms = 25;
  const ir::Node& map = own.link.lowering.node;
  const std::optional<Dims> reduced = ir::static_dims(map.as<ir::Map>()->reduced);
  if (!reduced || element_count(*reduced) == 0 || element_count(*reduced) > kMostTerms ||
      map.body()->result() >= kMostInstructions || !map.body()->messages.empty())
    return false;
  return !own.input || (channels_of(own.link.lowering.graph(), *own.input) == own.channels && find_windows(own));
}

// Whether all that a Map does with the images is to add each up, or each of the bands that its last axis counts.
bool is_pool_of(const Lowering& lowering, ir::ValueId images) {
  const auto* map = lowering.node.as<ir::Map>();
  const ir::Shape& input = lowering.graph().shape(images);
  const ir::Shape& result = lowering.graph().shape(lowering.result());
  if (map == nullptr || lowering.node.inputs.size() != 1 || !map->body.messages.empty() || map->reduced.size() != 2 ||
      result.size() < 2 || result[0] != input[0] || result[1] != input[1])
    return false;
  const Expr bands = result.size() > 2 ? result.back() : 1;
  if (!bands.is_constant() || ir::product({result.begin() + 2, result.end()}) != bands ||
      map->reduced[0] * bands != input[2] || map->reduced[1] != input[3] || (bands != 1 && !input[2].is_constant()))
    return false;
  const ir::Index row = ir::coords_of(result);
  const ir::Index within = ir::coords_of(map->reduced, static_cast<int>(result.size()));
  const ir::Index at{row[0], row[1], (bands == 1 ? 0 : row.back()) * map->reduced[0] + within[0], within[1]};
  const ir::Body& body = map->body;
  const auto is_sum = [&](const ir::Instruction& x) {
    return x.op == ir::Op::ReduceSum && body[x.args[0]].op == ir::Op::Load && body[x.args[0]].args.empty() &&
           body[x.args[0]].index == at;
  };
  // With one pixel, the load may serve the rest of the body too.
  const auto uses_load = [&](const ir::Instruction& x) {
    return std::ranges::any_of(ir::dependencies_of(x), [&](int id) { return body[id].op == ir::Op::Load; });
  };
  return std::ranges::count(body.instructions, ir::Op::Load, &ir::Instruction::op) == 1 &&
         std::ranges::count_if(body.instructions, uses_load) == 1 &&
         std::ranges::count_if(body.instructions, ir::is_reduction, &ir::Instruction::op) == 1 &&
         std::ranges::any_of(body.instructions, is_sum);
}

std::optional<PatchLink> describe(const ChainLink& link, std::optional<ir::ValueId> earlier) {
  const Lowering& lowering = link.lowering;
  const ir::Graph& graph = lowering.graph();
  const auto is_result_or_workspace = [&](ir::ValueId output) {
    return output == lowering.result() || schedule::is_workspace_of_product(graph, lowering.node, output);
  };
  if (!std::ranges::all_of(lowering.node.outputs, is_result_or_workspace)) return std::nullopt;
  if (earlier && is_half_float(graph.dtype(*earlier)) && is_pool_of(lowering, *earlier)) {
    const int channels = channels_of(graph, *earlier);
    const ir::Shape& sums = graph.shape(lowering.result());
    const auto bands = static_cast<int>(ir::product({sums.begin() + 2, sums.end()}).constant());
    return PatchLink{link, Kind::Pool, earlier, {}, channels, channels, bands};
  }
  PatchLink own{.link = link, .input = earlier, .channels = channels_of(graph, lowering.result())};
  if (own.channels == 0 || !is_factor_type(lowering.result_dtype())) return std::nullopt;
  const bool is_described = lowering.node.as<ir::Conv>() != nullptr
                                ? describe_conv(own)
                                : lowering.node.as<ir::Map>() != nullptr && describe_map(own);
  // Only a dense convolution finishes part of a run.
  if (!is_described || (own.kind != Kind::Conv && own.channels % 8 != 0)) return std::nullopt;
  if (!own.input) return own;
  own.input_channels = channels_of(graph, *own.input);
  const auto is_near = [](const PatchLink::Window& window) {
    return window.stride >= 1 && window.stride <= kLongestStride && window.input_size(1) <= kLongestReach;
  };
  const bool is_at_hand = earlier ? own.input == earlier
                                  : own.input_channels > 0 && own.input_channels % 8 == 0 &&
                                        can_be_requested(lowering.schedule.layout(*own.input));
  const bool suits = own.input_channels > 0 && is_at_hand && is_half_float(graph.dtype(*own.input)) &&
                     std::ranges::all_of(own.windows, is_near);
  return suits ? std::optional(own) : std::nullopt;
}

bool has_same_pixels(const PatchLink& a, const PatchLink& b) {
  return a.shape()[2] == b.shape()[2] && a.shape()[3] == b.shape()[3];
}

// Whether patches that cover the last link's result serve this earlier one too.
bool can_precede(const PatchLink& early, std::span<const PatchLink> later) {
  const auto is_pointwise = [&](const PatchLink& link) {
    return has_same_pixels(early, link) && std::ranges::all_of(link.windows, [](const PatchLink::Window& window) {
             return window.taps == 1 && window.stride == 1 && window.pad == 0;
           });
  };
  // An epilogue reads at the nearest pixel, so there must be one.
  const ir::Node& node = early.link.lowering.node;
  const bool has_loads = node.anchor() != nullptr && std::ssize(node.inputs) > node.anchor()->own_input_count();
  const bool has_pixel = (later.back().kind != Kind::Pool && has_same_pixels(early, later.back())) ||
                         (early.shape()[2] * early.shape()[3]).bounds().low > 0;
  return (!early.link.stores_result || std::ranges::all_of(later, is_pointwise)) && (!has_loads || has_pixel) &&
         early.shape()[0] == later.back().shape()[0];
}

}  // namespace

std::vector<PatchLink> as_patch_links(std::span<const ChainLink> links) {
  std::vector<PatchLink> described;
  std::optional<ir::ValueId> earlier;
  for (const ChainLink& link : links) {
    const std::optional<PatchLink> own = describe(link, earlier);
    if (!own || (own->kind == Kind::Pool && &link != &links.back())) return {};
    described.push_back(*own);
    earlier = link.lowering.result();
  }
  for (std::size_t i = 0; i + 1 < described.size(); ++i) {
    if (!can_precede(described[i], std::span(described).subspan(i + 1))) return {};
  }
  return described;
}

}  // namespace smelt::backends::cuda

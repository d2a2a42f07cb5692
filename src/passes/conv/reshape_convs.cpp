#include "passes/conv/reshape_convs.hpp"

#include <algorithm>

#include <utility>

#include "passes/analysis/contraction.hpp"
#include "passes/conv/gather_filter.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::Node;
using ir::ValueId;

// Each phase of the stride is a plain convolution of its own taps. They are computed as channels, then interleaved.
std::optional<ValueId> untranspose(ir::Builder& builder, const Node& node, const ir::Conv& conv, const Tensor& filter) {
  const auto is_fixed = [](const Expr& pad) { return pad.is_constant() && pad.constant() >= 0; };
  const std::int64_t sources = filter.shape()[0] / conv.groups;
  if (!conv.transposed || (conv.groups > 1 && sources < 2) || !std::ranges::all_of(conv.pads, is_fixed) ||
      !has_finite_weights(builder.graph(), node)) {
    return std::nullopt;
  }
  const ir::Type type = builder.graph().type(node.outputs.front());
  const std::int64_t channels = filter.shape()[1];
  const std::int64_t phases = element_count(conv.strides);
  Dims size{conv.groups * phases * channels, sources};
  ir::Shape shape{type.shape[0], size[0]};
  Dims skipped;
  // With a stride, a dilation becomes zeros between the taps.
  Dims gaps = conv.dilations;
  ir::Conv plain = conv;
  plain.transposed = false;
  for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
    const std::int64_t stride = std::exchange(plain.strides[axis], 1);
    (stride == 1 ? gaps : plain.dilations)[axis] = 1;
    const std::int64_t taps = size.emplace_back((filter.shape()[axis + 2] - 1) * gaps[axis] / stride + 1);
    const std::int64_t reach = (taps - 1) * plain.dilations[axis];
    skipped.push_back(std::min(conv.pads[axis].constant() / stride, reach));
    plain.pads[axis] = reach - skipped.back();
    shape.push_back(ir::ceil_div(type.shape[axis + 2] + conv.pads[axis], stride) - skipped.back());
  }
  std::vector<ValueId> inputs = node.inputs;
  inputs[1] = gather_filter(builder, plain, node.inputs[1], size, [&](const Dims& at, Dims& from) {
    from[0] = at[0] / (phases * channels) * sources + at[1];
    from[1] = at[0] % channels;
    std::int64_t phase = at[0] / channels;
    for (std::size_t axis = at.size(); axis-- > 2; phase /= conv.strides[axis - 2]) {
      const std::int64_t tap = phase % conv.strides[axis - 2] + (size[axis] - 1 - at[axis]) * conv.strides[axis - 2];
      from[axis] = tap % gaps[axis - 2] == 0 ? tap / gaps[axis - 2] : -1;
    }
  });
  if (conv.has_bias) {
    inputs[2] =
        builder.constant(gathered(*builder.graph().constant(inputs[2]), {size[0]}, [&](const Dims& at, Dims& from) {
          from[0] = at[0] / (phases * channels) * channels + at[0] % channels;
        }));
  }
  return builder.move(builder.add(plain, inputs, {type.dtype, shape}), type.shape, [&](Index at) {
    Expr phase;
    for (std::size_t axis = 0; axis < conv.strides.size(); ++axis) {
      const Expr padded = at[axis + 2] + conv.pads[axis];
      phase = phase * conv.strides[axis] + padded % conv.strides[axis];
      at[axis + 2] = padded / conv.strides[axis] - skipped[axis];
    }
    at[1] += (at[1] / channels * (phases - 1) + phase) * channels;
    return at;
  });
}

// Each plane of the output is an image, whose channels are those of all the planes that it reads.
std::optional<ValueId> flatten_depth(ir::Builder& builder, const Node& node, const ir::Conv& conv,
                                     const Tensor& filter) {
  if (conv.transposed || conv.strides.size() != 3 || (conv.groups > 1 && filter.shape()[1] < 2)) return std::nullopt;
  // Windows are read in three dimensions too, which only few channels or short groups make slow.
  constexpr std::int64_t kFewestChannels = 16;
  const bool is_view = filter.shape()[2] == 1 && conv.strides[0] == 1 && conv.pads[0] == 0;
  if (!is_view && conv.groups == 1 && filter.shape()[1] >= kFewestChannels) return std::nullopt;
  const ir::Type type = builder.graph().type(node.outputs.front());
  const ir::Shape source = builder.shape(node.inputs[0]);
  const Dims& size = filter.shape();
  const std::int64_t channels = size[1];
  const Expr images = type.shape[0] * type.shape[2];
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = builder.map(builder.dtype(inputs[0]), {images, conv.groups * size[2] * channels, source[3], source[4]},
                          [&](ir::BodyBuilder& b, const Index& at) {
                            const Index image = ir::unflatten(at[0], {type.shape[0], type.shape[2]});
                            const Index part = ir::unflatten(at[1], {conv.groups, size[2], channels});
                            const Expr plane = image[1] * conv.strides[0] + part[1] * conv.dilations[0] - conv.pads[0];
                            return b.load(node.inputs[0], {image[0], part[0] * channels + part[2], plane, at[2], at[3]},
                                          b.in_range(plane, source[2]));
                          });
  ir::Conv flat = conv;
  inputs[1] = gather_filter(
      builder, flat, node.inputs[1], {size[0], size[2] * channels, size[3], size[4]},
      [&](const Dims& at, Dims& from) { from = {at[0], at[1] % channels, at[1] / channels, at[2], at[3]}; });
  flat.strides.erase(flat.strides.begin());
  flat.dilations.erase(flat.dilations.begin());
  flat.pads.erase(flat.pads.begin());
  const ValueId planes = builder.add(flat, inputs, {type.dtype, {images, size[0], type.shape[3], type.shape[4]}});
  return builder.move(planes, type.shape,
                      [&](const Index& at) { return Index{at[0] * type.shape[2] + at[2], at[1], at[3], at[4]}; });
}

// How many neighbouring groups to join. The zeros between them cost less than rows that are too short to load well.
std::int64_t groups_to_join(std::int64_t groups, std::int64_t inputs, std::int64_t outputs, std::int64_t grain) {
  const std::int64_t best_row = 4 * grain;
  constexpr std::int64_t kWidestDense = 512;
  std::int64_t best = 0;
  for (std::int64_t count = 1; count <= groups && best * inputs < best_row; ++count) {
    const bool fits =
        count == groups ? count * inputs <= kWidestDense : count * inputs % grain == 0 && count * outputs % 8 == 0;
    if (groups % count == 0 && fits && (best == 0 || count * inputs <= best_row)) best = count;
  }
  return best;
}

std::optional<ValueId> join_groups(ir::Builder& builder, const Node& node, const ir::Conv& conv, const Tensor& filter) {
  Dims size = filter.shape();
  const std::int64_t inputs = size[1];
  const std::int64_t outputs = size[0] / conv.groups;
  if (conv.transposed || conv.strides.size() > 2 || inputs < 2) return std::nullopt;
  const std::int64_t count = groups_to_join(conv.groups, inputs, outputs, size_of(filter.dtype()) == 1 ? 32 : 16);
  if (count < 2) return std::nullopt;
  size[1] *= count;
  std::vector<ValueId> operands = node.inputs;
  ir::Conv joined = conv;
  operands[1] = gather_filter(builder, joined, node.inputs[1], size, [&](const Dims& at, Dims& from) {
    from = at;
    from[1] -= at[0] / outputs % count * inputs;
  });
  joined.groups /= count;
  return builder.add(joined, operands, ir::Type(builder.graph().type(node.outputs.front())));
}

}  // namespace

void reshape_convs(ir::Graph& graph, const std::function<bool(const Node&)>& wanted) {
  for (const auto rule : {untranspose, flatten_depth, join_groups}) {
    rewrite(graph, [&](ir::Builder& builder, const auto&, const Node& node) -> std::optional<ValueId> {
      const auto* conv = node.as<ir::Conv>();
      const auto is_fixed = [&](ValueId value) { return graph.constant(value) != nullptr; };
      if (conv == nullptr || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed) || !wanted(node)) {
        return std::nullopt;
      }
      // A copy, as building moves the graph's values.
      const Tensor filter = *graph.constant(node.inputs[1]);
      return filter.element_count() > 0 ? rule(builder, node, *conv, filter) : std::nullopt;
    });
  }
}

}  // namespace smelt::passes

#include "passes/conv/space_to_depth.hpp"

#include "passes/conv/gather_filter.hpp"
#include "passes/rewrite.hpp"

namespace smelt::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::ValueId;

// The `shape` whose element (n, channel and place in the block, block row, block column) is that of `source`.
ValueId blocks_to_channels(ir::Builder& builder, ValueId source, const ir::Shape& shape, const Dims& block,
                           const ir::Shape& pads) {
  const ir::Shape source_shape = builder.shape(source);
  return builder.map(builder.dtype(source), shape, [&](ir::BodyBuilder& b, const Index& at) {
    const Index index{at[0], at[1] / (block[0] * block[1]), at[2] * block[0] + at[1] / block[1] % block[0] - pads[0],
                      at[3] * block[1] + at[1] % block[1] - pads[1]};
    return b.load(source, index, b.inside(index, source_shape));
  });
}

}  // namespace

void space_to_depth(ir::Graph& graph, const std::function<bool(const ir::Node&)>& wanted) {
  rewrite(graph, [&](ir::Builder& builder, const auto&, const ir::Node& node) -> std::optional<ValueId> {
    const auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || conv->transposed || conv->groups != 1 || conv->dilations != Dims{1, 1} ||
        graph.constant(node.inputs[1]) == nullptr || !wanted(node)) {
      return std::nullopt;
    }
    const Tensor filter = *graph.constant(node.inputs[1]);
    const Dims& size = filter.shape();
    const Dims& block = conv->strides;
    const std::int64_t grain = size_of(filter.dtype()) == 1 ? 16 : 8;  // 16 bytes, once floats are narrowed
    if (filter.element_count() == 0 || size[1] >= grain || size[2] * size[3] == 1 || size[2] < block[0] ||
        size[3] < block[1])
      return {};
    const Expr channels = ir::round_up(size[1] * block[0] * block[1], grain);
    const ir::Shape taps{ir::ceil_div(size[2], block[0]), ir::ceil_div(size[3], block[1])};

    const ir::Type type = graph.type(node.outputs.front());
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = blocks_to_channels(builder, inputs[0],
                                   {type.shape[0], channels, type.shape[2] + taps[0] - 1, type.shape[3] + taps[1] - 1},
                                   block, conv->pads);
    ir::Conv widened = *conv;
    inputs[1] =
        gather_filter(builder, widened, inputs[1], ir::evaluate({size[0], channels, taps[0], taps[1]}, {}),
                      [&](const Dims& at, Dims& from) {
                        from = {at[0], at[1] / (block[0] * block[1]), at[2] * block[0] + at[1] / block[1] % block[0],
                                at[3] * block[1] + at[1] % block[1]};
                      });
    widened.strides = {1, 1};
    widened.pads = {0, 0};
    return builder.add(widened, inputs, type);
  });
}

}  // namespace smelt::passes

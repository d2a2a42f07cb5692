#include "passes/fusion/strip_moments.hpp"

#include <numeric>

namespace smelt::passes {
namespace {

using ir::Expr;

ir::Shape spatial(const ir::Shape& shape) { return {shape.begin() + 2, shape.end()}; }

ir::Shape table_shape(const ir::Shape& images, std::int64_t joined) {
  const std::int64_t pixels = ir::product(spatial(images)).constant();
  const std::int64_t latest_start = images[0] == 1 ? 0 : kStripPixels - std::gcd(pixels, kStripPixels);
  return {images[0], images[1] / joined, ir::ceil_div(latest_start + pixels, kStripPixels), 2};
}

ir::BodyBuilder::Finished body_of(const ir::Graph& graph, ir::ValueId images, std::int64_t joined) {
  const ir::Shape& shape = graph.shape(images);
  const Expr pixels = ir::product(spatial(shape));
  const ir::Index at = ir::coords_of(table_shape(shape, joined));
  const ir::Index within = ir::coords_of({kStripPixels, joined}, static_cast<int>(at.size()));
  const Expr pixel = at[2] * kStripPixels + within[0] - at[0] * pixels % kStripPixels;
  ir::Index index = ir::unflatten(min(max(pixel, 0), pixels - 1), spatial(shape));
  index.insert(index.begin(), {at[0], at[1] * joined + within[1]});
  ir::BodyBuilder b(graph);
  const ir::Scalar x = cast(b.load(images, index, b.in_range(pixel, pixels)), DType::F32);
  return b.finish(apply(ir::Op::ReduceSum, select(b.non_negative(at[3] - 1), x * x, x)));
}

}  // namespace

ir::ValueId add_strip_moments(ir::Builder& builder, ir::ValueId images, std::int64_t joined) {
  auto [body, operands] = body_of(builder.graph(), images, joined);
  return builder.add(ir::Map{std::move(body), {kStripPixels, joined}}, operands,
                     {DType::F32, table_shape(builder.shape(images), joined)});
}

bool is_strip_moments(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr || node.inputs.size() != 1) return false;
  const std::int64_t joined = map->reduced == ir::Shape{kStripPixels, 2} ? 2 : 1;
  const ir::Shape& shape = graph.shape(node.inputs.front());
  return map->reduced == ir::Shape{kStripPixels, joined} && shape.size() > 2 && ir::static_dims(spatial(shape)) &&
         ir::product(spatial(shape)) != 0 &&
         graph.type(node.outputs.front()) == ir::Type{DType::F32, table_shape(shape, joined)} &&
         map->body == body_of(graph, node.inputs.front(), joined).body;
}

}  // namespace smelt::passes

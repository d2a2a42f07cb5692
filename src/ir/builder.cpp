#include "ir/builder.hpp"

#include "base/fail.hpp"

namespace smelt::ir {
namespace {

Index with(Index index, int axis, const Expr& position) {
  index[static_cast<std::size_t>(axis)] = position;
  return index;
}

}  // namespace

ValueId Builder::input(Type type) { return graph_->inputs.emplace_back(graph_->add_value(std::move(type))); }

std::vector<ValueId> Builder::add_node(Primitive primitive, std::vector<ValueId> inputs,
                                       const std::vector<Type>& outputs, std::vector<int> defines) {
  std::vector<ValueId> results;
  results.reserve(outputs.size());
  for (const Type& type : outputs) results.push_back(graph_->add_value(type));
  graph_->nodes.push_back({std::move(primitive), std::move(inputs), results, std::move(defines), origins_});
  return results;
}

ValueId Builder::add(Primitive primitive, std::vector<ValueId> inputs, Type output) {
  return add_node(std::move(primitive), std::move(inputs), {std::move(output)}).front();
}

ValueId Builder::map(DType dtype, const Shape& shape, const MapFunction& element) {
  return reduce(dtype, shape, {}, [&](BodyBuilder& b, const Index& at, const Index&) { return element(b, at); });
}

ValueId Builder::reduce(DType dtype, const Shape& shape, const Shape& reduced, const ReduceFunction& element) {
  Type type{dtype, shape};
  Shape extents = reduced;
  BodyBuilder b(*graph_);
  auto [body, operands] = b.finish(element(b, coords_of(type.shape), coords_of(extents, type.rank())));
  return add(Map{std::move(body), std::move(extents)}, std::move(operands), std::move(type));
}

ValueId Builder::move(ValueId x, const Shape& shape, const std::function<Index(const Index&)>& source) {
  if (shape == graph_->shape(x) && source(coords_of(shape)) == coords_of(shape)) return x;
  return map(dtype(x), shape, [&](BodyBuilder& b, const Index& at) { return b.load(x, source(at)); });
}

ValueId Builder::reshape(ValueId x, const Shape& shape) {
  return move(x, shape, [&](const Index& at) { return reshape_index(at, shape, graph_->shape(x)); });
}

ValueId Builder::transpose(ValueId x, const std::vector<int>& permutation) {
  Shape shape;
  for (const int axis : permutation) shape.push_back(graph_->shape(x)[static_cast<std::size_t>(axis)]);
  return move(x, shape, [&](const Index& at) {
    Index source(at.size());
    for (std::size_t i = 0; i < at.size(); ++i) source[static_cast<std::size_t>(permutation[i])] = at[i];
    return source;
  });
}

ValueId Builder::broadcast(ValueId x, const Shape& shape) {
  return move(x, shape, [&](const Index& at) { return broadcast_index(at, shape, graph_->shape(x)); });
}

ValueId Builder::slice(ValueId x, int axis, const Expr& start, const Expr& count, const Expr& step) {
  return move(x, with(shape(x), axis, count),
              [&](const Index& at) { return with(at, axis, start + at[static_cast<std::size_t>(axis)] * step); });
}

ValueId Builder::concat(const std::vector<ValueId>& pieces, int axis) {
  ensure(!pieces.empty(), "a concatenation has a piece");
  Expr length;
  std::vector<ValueId> filled;
  for (const ValueId piece : pieces) {
    const Expr& size = graph_->shape(piece)[static_cast<std::size_t>(axis)];
    if (size != 0) filled.push_back(piece);
    length += size;
  }
  if (filled.size() <= 1) return filled.empty() ? pieces.front() : filled.front();
  return add(Concat{axis}, filled, {dtype(filled.front()), with(shape(filled.front()), axis, length)});
}

ValueId Builder::cast(ValueId x, DType dtype) {
  if (dtype == graph_->dtype(x)) return x;
  return map(dtype, shape(x), [&](BodyBuilder& b, const Index& at) { return b.cast(b.load(x, at), dtype); });
}

ValueId Builder::matmul(ValueId a, ValueId b) {
  return add(MatMul{}, {a, b}, {dtype(a), with(shape(a), rank(a) - 1, graph_->shape(b).back())});
}

ValueId Builder::softmax(ValueId x, int axis) {
  const Shape extents = shape(x);
  const auto element = [&](BodyBuilder& b, const Index& at, const Index& reduced) {
    const Scalar other = b.load(x, with(at, axis, reduced.front()));
    const Scalar peak = apply(Op::ReduceMax, other);
    const Scalar total = apply(Op::ReduceSum, apply(Op::Exp, other - peak));
    const Scalar scale = 1.0 / total;
    return apply(Op::Exp, b.load(x, at) - peak) * scale;
  };
  const ValueId result = reduce(dtype(x), extents, {extents[static_cast<std::size_t>(axis)]}, element);
  if (axis == rank(x) - 1 && product(extents) != 0)
    std::get<Map>(graph_->nodes.back().primitive).role = Map::Role::SoftmaxOfLastAxis;
  return result;
}

}  // namespace smelt::ir

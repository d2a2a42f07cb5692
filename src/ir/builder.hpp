#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/body_builder.hpp"
#include "ir/graph.hpp"

namespace smelt::ir {

/// Appends nodes to a graph. It trusts its arguments: the importer checks what comes from a model.
class Builder {
 public:
  using MapFunction = std::function<Scalar(BodyBuilder&, const Index& at)>;
  using ReduceFunction = std::function<Scalar(BodyBuilder&, const Index& at, const Index& reduced)>;

  explicit Builder(Graph& graph) : graph_(&graph) {}

  Graph& graph() const { return *graph_; }
  // Copies, because building moves the graph's values.
  Shape shape(ValueId value) const { return graph_->shape(value); }
  DType dtype(ValueId value) const { return graph_->dtype(value); }
  int rank(ValueId value) const { return graph_->type(value).rank(); }

  /// The ONNX nodes that the nodes from now on stand for.
  void set_origins(std::vector<std::string> origins) { origins_ = std::move(origins); }

  ValueId input(Type type);
  ValueId constant(Tensor tensor) { return graph_->add_constant(std::move(tensor)); }
  std::vector<ValueId> add_node(Primitive primitive, std::vector<ValueId> inputs, const std::vector<Type>& outputs,
                                std::vector<int> defines = {});
  /// A node with one output.
  ValueId add(Primitive primitive, std::vector<ValueId> inputs, Type output);

  ValueId map(DType dtype, const Shape& shape, const MapFunction& element);
  /// A Map whose body may hold reductions over `reduced`.
  ValueId reduce(DType dtype, const Shape& shape, const Shape& reduced, const ReduceFunction& element);
  /// out[at] = x[source(at)]
  ValueId move(ValueId x, const Shape& shape, const std::function<Index(const Index& at)>& source);
  ValueId reshape(ValueId x, const Shape& shape);
  /// Output axis i is input axis `permutation[i]`.
  ValueId transpose(ValueId x, const std::vector<int>& permutation);
  ValueId broadcast(ValueId x, const Shape& shape);
  ValueId slice(ValueId x, int axis, const Expr& start, const Expr& count, const Expr& step = 1);
  ValueId concat(const std::vector<ValueId>& pieces, int axis);
  /// A plain cast, as `Op::Cast` defines it.
  ValueId cast(ValueId x, DType dtype);
  /// The factors must have the shapes that MatMul asks for.
  ValueId matmul(ValueId a, ValueId b);
  ValueId softmax(ValueId x, int axis);

 private:
  Graph* graph_;
  std::vector<std::string> origins_;
};

}  // namespace smelt::ir

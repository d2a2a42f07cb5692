#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::onnx {

/// A number that follows from the model's sizes: `numerator / denominator`, with a power of two below. Floats hold such
/// fractions exactly, which covers the scaling of sizes that exporters do in floats.
struct SymbolicNumber {
  ir::Expr numerator;
  std::int64_t denominator = 1;
  /// It comes of a product in 32 bits or fewer, which may wrap or round. It can serve as a size, but data must be
  /// computed.
  bool may_differ = false;
};

/// What is known of each element of a small tensor, in row-major order.
using Elements = std::vector<std::optional<SymbolicNumber>>;
/// Null if nothing is known of the value.
using ElementSource = std::function<const Elements*(ir::ValueId)>;

Elements elements_of(const Tensor& tensor);
/// Runs a Map or Concat with a small fixed shape on expressions. This one interpreter gives every operator its
/// behaviour on shape tensors. Empty if it learns nothing.
Elements evaluate_symbolically(const ir::Graph& graph, const ir::Node& node, const ElementSource& source);

}  // namespace smelt::onnx

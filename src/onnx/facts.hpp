#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/body_builder.hpp"
#include "onnx/symbolic.hpp"

namespace smelt::onnx {

/// What is known of a graph's values before it runs. It follows the graph as nodes are appended, and rewrites those
/// with small results: constants lose their node, and tensors of sizes stop reading the chain that computed them.
class Facts {
 public:
  explicit Facts(ir::Graph& graph) : graph_(&graph) {}

  /// Takes in the nodes appended since the last call. The queries below call it.
  void update();
  /// The value, if only constants lead to it. A large one is computed now.
  std::optional<Tensor> constant(ir::ValueId value);
  /// Null if no element is known.
  const Elements* elements(ir::ValueId value);
  /// The elements of an integer or Bool tensor, if all are known.
  std::optional<std::vector<ir::Expr>> integers(ir::ValueId value);
  /// Notes the elements of a value that were read back into symbols.
  void record(ir::ValueId value, const std::vector<ir::Expr>& integers);
  /// Null for an input or a constant.
  const ir::Node* producer(ir::ValueId value);

 private:
  /// Whether the node is still needed.
  bool absorb(ir::Node& node);
  bool is_computable(const ir::Node& node) const;
  std::optional<Tensor> compute(const ir::Node& node);
  std::optional<Tensor> constant_so_far(ir::ValueId value);
  const Elements* elements_so_far(ir::ValueId value);

  ir::Graph* graph_;
  std::size_t absorbed_count_ = 0;
  std::unordered_map<ir::ValueId, std::size_t> producers_;
  std::unordered_set<ir::ValueId> computable_;
  std::unordered_map<ir::ValueId, std::optional<Tensor>> computed_;
  std::unordered_map<ir::ValueId, Elements> elements_;
};

/// `values[position]`, for a short list.
ir::Scalar pick(ir::BodyBuilder& b, const std::vector<ir::Expr>& values, const ir::Expr& position);

}  // namespace smelt::onnx

#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "onnx/facts.hpp"
#include "onnx/proto.hpp"

namespace smelt::onnx {

class Registry;
class Usage;

/// What all the graphs of one model share while it is imported.
struct ImportState {
  const ModelProto* model = nullptr;
  const Registry* operators = nullptr;
  /// Whether each free size of an input has a symbol of its own, whatever its name.
  bool unties_names = false;
  /// Of the node being lowered.
  Usage* usage = nullptr;
  std::vector<std::string> symbol_names;
  /// For a size that came of broadcasting symbolic sizes: those sizes, each once.
  std::vector<std::pair<ir::Expr, std::vector<ir::Expr>>> broadcasts;
  /// For an input of the main graph that indexes tables: the shortest table's length.
  std::map<ir::ValueId, std::int64_t> index_limits;
  /// The ranks that the code being lowered assumes for tensors that declare none, outermost first.
  std::vector<int> chosen_ranks;
  /// How often the rest of a graph has been lowered for both outcomes of a choice.
  int fork_count = 0;
  int random_node_count = 0;
  int depth = 0;

  ir::Expr new_symbol(ir::Interval bounds = ir::kDimensionBounds, std::string name = {});
};

/// The id of a symbol made by `new_symbol`.
inline int id_of(const ir::Expr& symbol) { return symbol.as_atom()->id; }

/// One graph of primitives while it is built: the main graph, a branch or a loop body.
struct Region {
  Region(ImportState& shared, Region* outer) : state(shared), parent(outer) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() = default;

  /// This region's name for a value of `owner`, which is this region or one around it. Constants and tensors of sizes
  /// are copied, and anything else becomes a capture.
  ir::ValueId capture(Region& owner, ir::ValueId value);
  /// An integer or Bool tensor with these elements.
  ir::ValueId from_integers(DType dtype, const Dims& shape, const std::vector<ir::Expr>& integers);
  /// What stands for `size` and for all that `equal_sizes`, here or further out, makes equal to it.
  ir::Expr representative(ir::Expr size) const;

  ImportState& state;
  Region* parent;
  ir::Graph graph;
  Facts facts{graph};
  /// The parent's values that this region reads, and its names for them. They are not yet among the graph's inputs.
  std::map<ir::ValueId, ir::ValueId> captures;
  std::map<ir::ValueId, ir::ValueId> copies;
  std::unordered_set<ir::Expr, ir::ExprHash> required;
  /// For a branch that sizes choose: its condition, which is 0 or 1, and the value that it has here.
  std::optional<std::pair<ir::Expr, bool>> premise;
  /// For a loop's body: the number of the iteration.
  std::optional<ir::ValueId> iteration;
  /// Where names are untied: for a size that the run is made to check, the size that it equals.
  std::unordered_map<ir::Expr, ir::Expr, ir::ExprHash> equal_sizes;
  /// For a size with a long formula: the symbol that stands for it.
  std::unordered_map<ir::Expr, ir::Expr, ir::ExprHash> named_sizes;
};

/// The names of one ONNX graph or function body. A branch that is always taken has a scope but no region of its own.
struct Scope {
  /// Stands for an optional input that a function's caller left out.
  static constexpr ir::ValueId kAbsent = -1;

  Region* region = nullptr;
  const Scope* parent = nullptr;
  const Opsets* opsets = nullptr;
  /// Inside a function: the attributes of the call.
  const std::map<std::string, const AttributeProto*>* arguments = nullptr;
  std::unordered_map<std::string, ir::ValueId> names{};

  Scope child(Region& inner) const { return {&inner, this, opsets, arguments}; }
  /// The innermost scope that defines the name, or null.
  const Scope* owner_of(const std::string& name) const;
  /// Fails if no scope defines the name.
  ir::ValueId look_up(const std::string& name) const;
  /// The attribute, or what it refers to; null if the call left that out.
  const AttributeProto* resolve(const AttributeProto& attribute) const;
};

}  // namespace smelt::onnx

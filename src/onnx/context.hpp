#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.hpp"
#include "ir/builder.hpp"
#include "onnx/proto.hpp"

namespace smelt::onnx {

using ir::BodyBuilder;
using ir::Expr;
using ir::Index;
using ir::Op;
using ir::Scalar;
using ir::Shape;
using ir::ValueId;
using Values = std::vector<ValueId>;
using Scalars = std::vector<Scalar>;

struct Scope;

/// What a lowering sees: one ONNX node, and a builder of the graph that it goes into. The importer puts the node's name
/// before the message of every error.
class Context : public ir::Builder {
 public:
  Context(Scope& scope, const NodeProto& node);

  const NodeProto& node() const { return *node_; }
  Scope& scope() const { return *scope_; }
  /// The version of the node's domain.
  std::int64_t opset() const;

  // Inputs and outputs.

  int input_count() const { return static_cast<int>(node_->inputs.size()); }
  bool has_input(int position) const;
  /// A ranked tensor of numbers or Bools.
  ValueId input(int position) const;
  std::optional<ValueId> optional_input(int position) const;
  Values inputs(int first = 0) const;
  ValueId float_input(int position) const;
  ValueId integer_input(int position) const;
  /// Also strings, for an operator that only moves or compares elements.
  ValueId data_input(int position) const;
  /// Also sequences, optionals and tensors of unknown rank.
  ValueId any_input(int position) const;
  int output_count() const { return static_cast<int>(node_->outputs.size()); }
  bool wants_output(int position) const;

  // Attributes. Without a fallback they are required.

  /// Null if the node lacks it.
  const AttributeProto* attribute(std::string_view name) const;
  bool has_attribute(std::string_view name) const { return attribute(name) != nullptr; }
  std::int64_t int_attribute(std::string_view name, std::optional<std::int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const { return int_attribute(name, fallback ? 1 : 0) != 0; }
  double float_attribute(std::string_view name, std::optional<double> fallback = {}) const;
  std::string string_attribute(std::string_view name, const std::optional<std::string>& fallback = {}) const;
  /// One of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// With a fallback, 0 stands for "not given".
  DType dtype_attribute(std::string_view name, std::optional<DType> fallback = {}) const;
  /// The lists are empty if the node lacks them.
  Dims ints_attribute(std::string_view name) const;
  std::vector<double> floats_attribute(std::string_view name) const;
  std::vector<std::string> strings_attribute(std::string_view name) const;
  const GraphProto& graph_attribute(std::string_view name) const;

  // Values that shape the result.

  /// The tensor, if only constants lead to it.
  std::optional<Tensor> known_tensor(ValueId value) const;
  /// The element of a one-element tensor, likewise.
  std::optional<double> known_number(ValueId value) const;
  /// The elements of a short integer or Bool tensor, if they follow from constants and sizes.
  std::optional<std::vector<Expr>> known_integers(ValueId value) const;
  /// The same, but elements that are data cost a read-back into new symbols.
  std::vector<Expr> integers(ValueId value);
  Expr integer(ValueId value);
  /// `integers` that must not be negative.
  Shape sizes(ValueId value);
  /// The input at `position` as distinct axes in [0, rank). If it is data, the importer lowers the node once for each
  /// possible value, under a run-time choice. Unless `order_matters`, that takes only sorted lists.
  std::vector<int> axes_input(int position, int rank, bool order_matters = false) const;
  /// An integer or Bool tensor with these elements.
  ValueId from_integers(const std::vector<Expr>& elements, const Dims& shape, DType dtype = DType::I64);
  ValueId scalar(const Expr& element, DType dtype = DType::I64) { return from_integers({element}, {}, dtype); }
  /// A size that the node about to be added must list in its `defines`.
  Expr new_symbol(std::vector<int>& defines);

  // Checks. What cannot be proved or refuted now is checked by the run.

  template <class... Args>
  [[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) const {
    fail(ErrorKind::Model, format, std::forward<Args>(args)...);
  }
  template <class... Args>
  [[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) const {
    fail(ErrorKind::Unsupported, format, std::forward<Args>(args)...);
  }
  /// `condition >= 0`. Each `{}` in `message` stands for the next of `shown`.
  void require(const Expr& condition, const std::string& message, const std::vector<Expr>& shown = {});
  void require_equal(const Expr& a, const Expr& b, std::string_view what);
  /// `value`, which must not be negative, as a dimension.
  Expr as_size(const Expr& value, std::string_view what);
  /// `value`, which must have the sizes of `shape`, with exactly these expressions as its shape.
  ValueId conform(ValueId value, const Shape& shape, std::string_view what);
  void expect_rank(ValueId value, int lowest, int highest, std::string_view what) const;
  void expect_rank(ValueId value, int rank, std::string_view what) const { expect_rank(value, rank, rank, what); }
  void expect_same_dtype(const Values& values) const;
  /// An axis that may count from the end, in [0, rank).
  int axis(std::int64_t axis, int rank) const;
  /// The same for distinct axes.
  std::vector<int> axes(const Dims& axes, int rank) const;

  // Broadcasting and bodies.

  Shape broadcast_shapes(const Shape& a, const Shape& b);
  Shape broadcast_shape(const Values& values);
  /// Requires that `value` can be broadcast to `shape`.
  void expect_broadcast(ValueId value, const Shape& shape, std::string_view what);
  /// The element of `value` at `at` once it is broadcast to `shape`. A known single number becomes a body constant.
  Scalar load_broadcast(BodyBuilder& b, ValueId value, const Index& at, const Shape& shape) const;
  /// The element of a one-element tensor of any rank, likewise.
  Scalar load_single(BodyBuilder& b, ValueId value) const;
  /// A Map over the broadcast shape of `operands`.
  ValueId elementwise(DType dtype, const Values& operands, const std::function<Scalar(const Scalars&)>& element);
  ValueId filled(DType dtype, const Shape& shape, double value);

 private:
  const AttributeProto* attribute_or_fallback(std::string_view name, bool has_fallback) const;
  Expr broadcast_sizes(const Expr& a, const Expr& b);

  Scope* scope_;
  const NodeProto* node_;
};

/// Thrown by `axes_input`, for the importer to catch.
struct AxesAreData {
  int position = 0;
  int rank = 0;
  bool order_matters = false;
};

/// Thrown by `integers` for a list whose length is not fixed, likewise.
struct LengthIsOpen {
  ValueId list = 0;
};

/// Such as "Conv '/stem/Conv'".
std::string label_of(const NodeProto& node);

/// `list[position]`, for the signed axes that ONNX and the graph use.
template <class List>
decltype(auto) nth(List&& list, std::int64_t position) {
  return list.at(static_cast<std::size_t>(position));
}

/// A shape or index with one entry replaced.
inline Index with(Index index, int axis, const Expr& entry) {
  nth(index, axis) = entry;
  return index;
}

/// The entries of a shape or index in [begin, end).
inline Index part(const Index& index, int begin, int end) { return {index.begin() + begin, index.begin() + end}; }
inline Index part(const Index& index, int begin) { return {index.begin() + begin, index.end()}; }

inline Index joined(Index first, const Index& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace smelt::onnx

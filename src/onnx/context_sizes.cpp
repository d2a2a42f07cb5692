#include <algorithm>

#include "onnx/context.hpp"
#include "onnx/scope.hpp"
#include "onnx/tensors.hpp"

// Values that shape a result, and the checks on them.
namespace smelt::onnx {
namespace {

constexpr std::int64_t kLongestList = 1 << 16;

std::string filled_in(std::string message, const std::vector<Expr>& shown) {
  for (const Expr& value : shown) {
    const std::size_t place = message.find("{}");
    if (place != std::string::npos) message.replace(place, 2, to_string(value));
  }
  return message;
}

}  // namespace

std::optional<Tensor> Context::known_tensor(ValueId value) const { return scope_->region->facts.constant(value); }

std::optional<double> Context::known_number(ValueId value) const {
  if (product(shape(value)) != 1 || dtype(value) == DType::String) return std::nullopt;
  const auto tensor = known_tensor(value);
  return tensor ? std::optional(numbers_of(*tensor).front()) : std::nullopt;
}

std::optional<std::vector<Expr>> Context::known_integers(ValueId value) const {
  if (is_float(dtype(value)) || dtype(value) == DType::String)
    reject("it takes integers where it is given {}", name_of(dtype(value)));
  if (product(shape(value)) == 0) return std::vector<Expr>{};
  if (const auto tensor = known_tensor(value)) return ir::to_shape(integers_of(*tensor));
  return scope_->region->facts.integers(value);
}

std::vector<Expr> Context::integers(ValueId value) {
  if (auto known = known_integers(value)) return std::move(*known);
  const auto count = product(shape(value)).as_constant();
  if (!count || *count > kLongestList) throw LengthIsOpen{value};  // NOLINT(hicpp-exception-baseclass)
  Region& region = *scope_->region;
  const Elements* partial = region.facts.elements(value);
  std::vector<Expr> elements;
  std::vector<int> defines;
  for (std::int64_t i = 0; i < *count; ++i) {
    const Expr symbol = region.state.new_symbol(dtype(value) == DType::Bool ? ir::Interval{0, 1} : ir::Interval{});
    defines.push_back(id_of(symbol));
    const auto known = partial == nullptr ? std::nullopt : nth(*partial, i);
    elements.push_back(known ? known->numerator : symbol);
  }
  add_node(ir::ReadScalars{}, {value}, {}, defines);
  region.facts.record(value, elements);
  return elements;
}

Expr Context::integer(ValueId value) {
  if (const auto count = product(shape(value)).as_constant(); count && count != 1) {
    reject("it takes one number where it is given a tensor of {}", to_string(shape(value)));
  }
  return integers(conform(value, Shape(shape(value).size(), 1), "a single number")).front();
}

Shape Context::sizes(ValueId value) {
  Shape list = integers(value);
  for (Expr& size : list) size = as_size(size, "a size");
  return list;
}

std::vector<int> Context::axes_input(int position, int rank, bool order_matters) const {
  const auto known = known_integers(input(position));
  const auto constants = known ? ir::static_dims(*known) : std::nullopt;
  if (!constants) throw AxesAreData{position, rank, order_matters};  // NOLINT(hicpp-exception-baseclass)
  return axes(*constants, rank);
}

ValueId Context::from_integers(const std::vector<Expr>& elements, const Dims& shape, DType dtype) {
  const std::size_t node_count = graph().nodes.size();
  const ValueId value = scope_->region->from_integers(dtype, shape, elements);
  if (graph().nodes.size() > node_count) graph().nodes.back().origins = {label_of(*node_)};
  return value;
}

Expr Context::new_symbol(std::vector<int>& defines) {
  Expr symbol = scope_->region->state.new_symbol();
  defines.push_back(id_of(symbol));
  return symbol;
}

void Context::require(const Expr& condition, const std::string& message, const std::vector<Expr>& shown) {
  if (condition.is_constant() ? condition.constant() < 0 : provably_non_negative(-1 - condition)) {
    reject("{}", filled_in(message, shown));
  }
  if (provably_non_negative(condition) || !scope_->region->required.insert(condition).second) return;
  add_node(ir::Require{condition, message, shown}, {}, {});
}

void Context::require_equal(const Expr& a, const Expr& b, std::string_view what) {
  if (a == b) return;
  require(min(a - b, b - a), fmt::format("{} is {{}}, but must be {{}}", what), {a, b});
  Region& region = *scope_->region;
  if (!region.state.unties_names) return;
  Expr from = region.representative(a);
  Expr to = region.representative(b);
  // Plain symbols give way to the older size, so that one that came of broadcasting is recognised again.
  const auto age = [](const Expr& size) {
    return size.as_atom() != nullptr && size.as_atom()->is_leaf() ? id_of(size) : size.is_constant() ? -2 : -1;
  };
  if (age(from) < age(to)) std::swap(from, to);
  if (from != to && !from.is_constant()) region.equal_sizes.emplace(from, to);
}

Expr Context::as_size(const Expr& value, std::string_view what) {
  require(value, fmt::format("{} is {{}}, but must not be negative", what), {value});
  if (value.is_constant() && value.constant() > ir::kDimensionBounds.high) {
    reject("{} is {}, which is too large", what, value.constant());
  }
  // The bound lets later checks and simplifications see that it is a size.
  return provably_non_negative(value) ? value : max(value, 0);
}

ValueId Context::conform(ValueId value, const Shape& wanted, std::string_view what) {
  const Shape actual = shape(value);
  if (actual == wanted) return value;
  if (actual.size() != wanted.size()) {
    reject("{} has the shape {}, but must have {}", what, to_string(actual), to_string(wanted));
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    require_equal(actual[i], wanted[i], fmt::format("dimension {} of {}", i, what));
  }
  return move(value, wanted, [](const Index& at) { return at; });
}

void Context::expect_rank(ValueId value, int lowest, int highest, std::string_view what) const {
  const int actual = rank(value);
  if (actual >= lowest && actual <= highest) return;
  const char* bound = lowest == highest ? "" : actual < lowest ? "at least " : "at most ";
  reject("{} has the shape {}, but must have {}{} dimensions", what, to_string(shape(value)), bound,
         actual < lowest ? lowest : highest);
}

void Context::expect_same_dtype(const Values& values) const {
  for (const ValueId value : values) {
    if (dtype(value) == dtype(values.front())) continue;
    reject("its inputs must have one type, but are {} and {}", name_of(dtype(values.front())), name_of(dtype(value)));
  }
}

int Context::axis(std::int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank) reject("the axis {} is outside a tensor of {} dimensions", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> Context::axes(const Dims& axes, int rank) const {
  std::vector<int> distinct;
  for (const std::int64_t given : axes) {
    if (std::ranges::count(distinct, axis(given, rank)) > 0) reject("the axis {} is given twice", given);
    distinct.push_back(axis(given, rank));
  }
  return distinct;
}

}  // namespace smelt::onnx

#include "onnx/symbolic.hpp"

#include <algorithm>
#include <cmath>

#include "onnx/tensors.hpp"

namespace smelt::onnx {
namespace {

using ir::Expr;
using ir::Op;
using Known = std::optional<SymbolicNumber>;

constexpr std::int64_t kLargestDenominator = 1 << 10;
constexpr std::int64_t kLongestReduction = 16;

Known whole(const Expr& value) { return SymbolicNumber{value, 1}; }

Known from_float(double value) {
  for (std::int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (std::abs(scaled) < 0x1p24 && scaled == std::floor(scaled)) {
      return SymbolicNumber{static_cast<std::int64_t>(scaled), denominator};
    }
  }
  return std::nullopt;
}

// Sentinels such as INT64_MAX may be moved about, but arithmetic on them would overflow.
bool suits_arithmetic(const Known& x) {
  constexpr std::int64_t kLargest = INT32_MAX;
  const auto modest = [](std::int64_t value) { return value >= -kLargest && value <= kLargest; };
  return x && modest(x->numerator.constant()) && x->denominator <= kLargestDenominator &&
         std::ranges::all_of(x->numerator.terms(), [&](const ir::Term& term) { return modest(term.coefficient); });
}

Expr truncated_quotient(const Expr& a, const Expr& b) { return max(a, 0) / b - max(-a, 0) / b; }

Known divide(const SymbolicNumber& a, const SymbolicNumber& b, bool is_float) {
  if (!is_float) {
    if (!provably_non_negative(b.numerator)) return std::nullopt;
    return whole(truncated_quotient(a.numerator, b.numerator));
  }
  const auto divisor = b.numerator.as_constant();
  if (!divisor || *divisor <= 0 || (*divisor & (*divisor - 1)) != 0) return std::nullopt;
  return SymbolicNumber{a.numerator * b.denominator, a.denominator * *divisor};
}

Known binary(Op op, DType type, const Known& left, const Known& right) {
  if (!suits_arithmetic(left) || !suits_arithmetic(right)) return std::nullopt;
  const std::int64_t denominator = std::max(left->denominator, right->denominator);
  const Expr a = left->numerator * (denominator / left->denominator);
  const Expr b = right->numerator * (denominator / right->denominator);
  const bool is_logical = type == DType::Bool;
  switch (op) {
    case Op::Add: return SymbolicNumber{a + b, denominator};
    case Op::Sub: return SymbolicNumber{a - b, denominator};
    case Op::Mul: return SymbolicNumber{left->numerator * right->numerator, left->denominator * right->denominator};
    case Op::Div: return divide(*left, *right, is_float(type));
    case Op::Rem:
      if (is_float(type) || b.bounds().low < 1) return std::nullopt;
      return whole(a - truncated_quotient(a, b) * b);
    case Op::Min: return SymbolicNumber{min(a, b), denominator};
    case Op::Max: return SymbolicNumber{max(a, b), denominator};
    case Op::Equal: return whole(is_equal(a, b));
    case Op::Less: return whole(is_non_negative(b - a - 1));
    case Op::LessEqual: return whole(is_non_negative(b - a));
    case Op::And: return is_logical ? whole(min(a, b)) : std::nullopt;
    case Op::Or: return is_logical ? whole(max(a, b)) : std::nullopt;
    case Op::Xor: return is_logical ? whole(1 - is_equal(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

Known unary(Op op, DType type, const Known& x) {
  if (!suits_arithmetic(x)) return std::nullopt;
  const Expr& numerator = x->numerator;
  const std::int64_t denominator = x->denominator;
  switch (op) {
    case Op::Neg: return SymbolicNumber{-numerator, denominator};
    case Op::Abs: return SymbolicNumber{max(numerator, -numerator), denominator};
    case Op::Not: return whole((type == DType::Bool ? 1 : -1) - numerator);
    case Op::Floor: return whole(numerator / denominator);
    case Op::Ceil: return whole(ceil_div(numerator, denominator));
    default: return std::nullopt;
  }
}

Known cast(const Known& x, DType dtype) {
  if (x && dtype == DType::I64 && x->denominator == 1) return x;
  if (!suits_arithmetic(x)) return std::nullopt;
  switch (dtype) {
    case DType::Bool: return whole(1 - is_equal(x->numerator, 0));
    case DType::I32:
    case DType::I64: return x->denominator == 1 ? x : whole(truncated_quotient(x->numerator, x->denominator));
    case DType::F32:
    case DType::F64: return x;
    default: return std::nullopt;
  }
}

Known select(const Known& condition, const Known& if_true, const Known& if_false) {
  if (!condition) return std::nullopt;
  if (condition->numerator.is_constant()) return condition->numerator != 0 ? if_true : if_false;
  const Known step = binary(Op::Mul, DType::I64, condition, binary(Op::Sub, DType::I64, if_true, if_false));
  return binary(Op::Add, DType::I64, if_false, step);
}

bool may_differ(const Known& x) { return x && x->may_differ; }

Known marked(Known x, bool differs) {
  if (x) x->may_differ |= differs;
  return x;
}

bool is_narrow_product(Op op, DType type, const Known& result) {
  return (op == Op::Mul || op == Op::ReduceProd) && bits_of(type) <= 32 && result && !result->numerator.is_constant();
}

class MapInterpreter {
 public:
  MapInterpreter(const ir::Graph& graph, const ir::Node& node, const ElementSource& source)
      : graph_(graph), node_(node), map_(*node.as<ir::Map>()), source_(source) {}

  Known element_at(const ir::Index& at) const {
    const Known result = run(map_.body.result(), at, false);
    return marked(cast(result, graph_.dtype(node_.outputs.front())), may_differ(result));
  }

 private:
  struct Frame {
    ir::Index coords;
    std::vector<Known> results;

    const Known& operator[](int id) const { return results[static_cast<std::size_t>(id)]; }
  };

  Known run(int last, const ir::Index& coords, bool is_reducing) const {
    Frame frame{coords, {}};
    for (int id = 0; id <= last; ++id) {
      const ir::Instruction& instruction = map_.body[id];
      if (!is_reduction(instruction.op)) {
        frame.results.push_back(instruction.type == DType::U64 ? std::nullopt : step(instruction, frame));
      } else {
        frame.results.push_back(is_reducing ? std::nullopt : reduce(instruction, coords));
      }
      Known& result = frame.results.back();
      result = marked(
          result, is_narrow_product(instruction.op, graph_.dtype(node_.outputs.front()), result) ||
                      std::ranges::any_of(instruction.args, [&](int argument) { return may_differ(frame[argument]); }));
    }
    return frame.results.back();
  }

  Known reduce(const ir::Instruction& instruction, const ir::Index& coords) const {
    const auto count = product(map_.reduced).as_constant();
    if (!count || *count > kLongestReduction) return std::nullopt;
    Known total;
    for (std::int64_t i = 0; i < *count; ++i) {
      ir::Index all = coords;
      for (const Expr& position : unflatten(i, map_.reduced)) all.push_back(position);
      const Known next = run(instruction.args.front(), all, true);
      total = i == 0 ? next : binary(combiner_of(instruction.op), instruction.type, total, next);
    }
    return total;
  }

  static Known resolve(const Expr& position, const Frame& frame) {
    bool is_known = true;
    const Expr resolved = substitute(position, [&](const ir::Atom& atom) -> std::optional<Expr> {
      if (atom.kind == ir::AtomKind::Symbol) return std::nullopt;
      if (atom.kind == ir::AtomKind::Coord && atom.id < std::ssize(frame.coords)) {
        return frame.coords[static_cast<std::size_t>(atom.id)];
      }
      if (atom.kind == ir::AtomKind::Ref && suits_arithmetic(frame[atom.id])) return frame[atom.id]->numerator;
      is_known = false;
      return 0;
    });
    return is_known ? whole(resolved) : std::nullopt;
  }

  Known load(const ir::Instruction& instruction, const Frame& frame) const {
    const ir::ValueId tensor = node_.inputs[static_cast<std::size_t>(instruction.operand)];
    const Elements* elements = source_(tensor);
    Known element;
    if (elements != nullptr) {
      const Known flat = resolve(flatten(instruction.index, graph_.shape(tensor)), frame);
      const std::int64_t position = flat ? flat->numerator.as_constant().value_or(-1) : -1;
      if (position >= 0 && position < std::ssize(*elements)) element = (*elements)[static_cast<std::size_t>(position)];
    }
    return instruction.args.empty() ? element : select(frame[instruction.args.front()], element, whole(0));
  }

  Known step(const ir::Instruction& instruction, const Frame& frame) const {
    const auto arg = [&](std::size_t i) { return frame[instruction.args[i]]; };
    switch (instruction.op) {
      case Op::Constant:
        if (is_float(instruction.type)) return from_float(instruction.float_value());
        return whole(static_cast<std::int64_t>(instruction.bits));
      case Op::Index: return resolve(instruction.index.front(), frame);
      case Op::NonNegative: return binary(Op::LessEqual, DType::I64, whole(0), resolve(instruction.index[0], frame));
      case Op::Load: return load(instruction, frame);
      case Op::Check: return arg(1) && arg(1)->numerator == 1 ? arg(0) : std::nullopt;
      case Op::Cast: return cast(arg(0), instruction.dtype);
      case Op::Select: return select(arg(0), arg(1), arg(2));
      default:
        if (is_unary(instruction.op)) return unary(instruction.op, instruction.type, arg(0));
        return is_binary(instruction.op) ? binary(instruction.op, instruction.type, arg(0), arg(1)) : std::nullopt;
    }
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const ir::Map& map_;
  const ElementSource& source_;
};

Known concatenated_element(const ir::Graph& graph, const ir::Node& node, const ElementSource& source, ir::Index at) {
  const auto axis = static_cast<std::size_t>(node.as<ir::Concat>()->axis);
  for (const ir::ValueId piece : node.inputs) {
    const ir::Shape& shape = graph.shape(piece);
    if (!static_dims(shape)) break;
    if (at[axis].constant() < shape[axis].constant()) {
      const Elements* elements = source(piece);
      return elements == nullptr ? std::nullopt : (*elements)[static_cast<std::size_t>(flatten(at, shape).constant())];
    }
    at[axis] += -shape[axis];
  }
  return std::nullopt;
}

}  // namespace

Elements elements_of(const Tensor& tensor) {
  Elements elements;
  if (is_float(tensor.dtype())) {
    for (const double value : numbers_of(tensor)) elements.push_back(from_float(value));
  } else {
    for (const std::int64_t value : integers_of(tensor)) elements.push_back(whole(value));
  }
  return elements;
}

Elements evaluate_symbolically(const ir::Graph& graph, const ir::Node& node, const ElementSource& source) {
  const ir::Shape& shape = graph.shape(node.outputs.front());
  Elements elements;
  for (std::int64_t i = 0; i < product(shape).constant(); ++i) {
    const ir::Index at = unflatten(i, shape);
    elements.push_back(node.as<ir::Map>() != nullptr ? MapInterpreter(graph, node, source).element_at(at)
                                                     : concatenated_element(graph, node, source, at));
  }
  if (std::ranges::none_of(elements, &Known::has_value)) elements.clear();
  return elements;
}

}  // namespace smelt::onnx

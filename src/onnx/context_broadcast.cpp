#include <algorithm>

#include "onnx/context.hpp"
#include "onnx/long_sizes.hpp"
#include "onnx/scope.hpp"

// Broadcasting, which keeps sizes as plain as it can.
namespace smelt::onnx {
namespace {

bool can_be_one(const Expr& size) {
  return size.bounds().low <= 1 && size.bounds().high >= 1 && !is_multiple(size, 2) && !is_multiple(size, 3);
}

// Whether `b` is 1 wherever `a` is, as min(N, 512) is for N. Then the two broadcast to `a`.
bool prevails(const Expr& a, const Expr& b) {
  if (!can_be_one(a)) return true;
  const ir::Atom* symbol = a.as_atom();
  if (symbol == nullptr || symbol->kind != ir::AtomKind::Symbol) return false;
  const auto as_one = [&](const ir::Atom& atom) {
    return atom.id == symbol->id ? std::optional<Expr>(1) : std::nullopt;
  };
  return substitute(b, as_one) == 1;
}

std::vector<Expr> sources_of(const ImportState& state, const Expr& size) {
  for (const auto& [result, sources] : state.broadcasts) {
    if (result == size) return sources;
  }
  return {size};
}

// Negative unless `size` is `target` or 1.
Expr stretch_condition(const Expr& size, const Expr& target) {
  return max(is_equal(size, target), is_equal(size, 1)) - 1;
}

// A result holds each operand twice, so a chain of them would double at every step. The host works a deep one out.
Expr shallow(Context& c, const Expr& size) {
  constexpr int kDeepest = 6;
  return size.as_atom() == nullptr || size.as_atom()->depth <= kDeepest ? size : symbol_for(c, size);
}

}  // namespace

Expr Context::broadcast_sizes(const Expr& a, const Expr& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const Region& region = *scope_->region;
  if (region.representative(a) != a || region.representative(b) != b) {
    return broadcast_sizes(region.representative(a), region.representative(b));
  }
  const std::string message = "the sizes {} and {} cannot be broadcast together";
  const bool b_first = b.is_constant();
  for (const auto& [first, second] : {std::pair(b_first ? b : a, b_first ? a : b), std::pair(b, a)}) {
    if (!prevails(first, second)) continue;
    require(stretch_condition(second, first), message, {a, b});
    return first;
  }
  // Either may turn out to be 1. Remembering what each result came of keeps the expression from growing at every layer.
  ImportState& state = scope_->region->state;
  std::vector<Expr> sources = sources_of(state, a);
  const std::size_t own_count = sources.size();
  const std::vector<Expr> others = sources_of(state, b);
  for (const Expr& source : others) {
    if (std::ranges::count(sources, source) == 0) sources.push_back(source);
  }
  if (sources.size() == own_count) return a;
  if (sources.size() == others.size()) return b;
  require(max(stretch_condition(a, b), is_equal(b, 1) - 1), message, {a, b});
  for (const auto& [result, known] : state.broadcasts) {
    if (std::ranges::is_permutation(known, sources)) return result;
  }
  // The larger one, unless one is 0.
  const Expr spelt_out = min(max(a, b), a * b);
  Expr result = state.unties_names ? shallow(*this, spelt_out) : spelt_out;
  // A symbol of a branch or a body means nothing outside it.
  if (result == spelt_out || region.parent == nullptr) state.broadcasts.emplace_back(result, sources);
  return result;
}

Shape Context::broadcast_shapes(const Shape& a, const Shape& b) {
  const std::size_t count = std::max(a.size(), b.size());
  const Shape left = joined(Shape(count - a.size(), 1), a);
  const Shape right = joined(Shape(count - b.size(), 1), b);
  Shape result;
  for (std::size_t i = 0; i < count; ++i) {
    if (left[i].is_constant() && right[i].is_constant() && left[i] != right[i] && left[i] != 1 && right[i] != 1) {
      reject("the shapes {} and {} cannot be broadcast together", to_string(a), to_string(b));
    }
    result.push_back(broadcast_sizes(left[i], right[i]));
  }
  return result;
}

Shape Context::broadcast_shape(const Values& values) {
  Shape result;
  for (const ValueId value : values) result = broadcast_shapes(result, shape(value));
  return result;
}

void Context::expect_broadcast(ValueId value, const Shape& target, std::string_view what) {
  expect_rank(value, 0, static_cast<int>(target.size()), what);
  const Shape sizes = shape(value);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Expr& wanted = target[target.size() - sizes.size() + i];
    require(stretch_condition(sizes[i], wanted),
            fmt::format("dimension {} of {} is {{}}, but must be {{}} or 1", i, what), {sizes[i], wanted});
  }
}

Scalar Context::load_broadcast(BodyBuilder& b, ValueId value, const Index& at, const Shape& target) const {
  if (product(shape(value)) == 1) return load_single(b, value);
  return b.load(value, broadcast_index(at, target, shape(value)));
}

Scalar Context::load_single(BodyBuilder& b, ValueId value) const {
  const Shape sizes = shape(value);
  const Expr count = product(sizes);
  if (count.is_constant() && count != 1)
    reject("it takes one number where it is given a tensor of {}", to_string(sizes));
  const DType type = dtype(value);
  const Index origin(sizes.size(), 0);
  if (count != 1) {
    const Scalar element = b.load(value, origin, b.non_negative(count - 1));
    return b.check(element, b.in_range(count - 1, 1), "it takes one number, but is given none or several");
  }
  if (type == DType::String) return b.load(value, origin);
  if (is_float(type)) {
    if (const auto number = known_number(value)) return b.constant(type, *number);
  } else if (const auto known = known_integers(value)) {
    const Expr& element = known->front();
    return element.is_constant() ? b.integer(element.constant(), type) : b.cast(b.index(element), type);
  }
  return b.load(value, origin);
}

ValueId Context::elementwise(DType type, const Values& operands, const std::function<Scalar(const Scalars&)>& element) {
  const Shape result = broadcast_shape(operands);
  return map(type, result, [&](BodyBuilder& b, const Index& at) {
    Scalars loaded;
    for (const ValueId operand : operands) loaded.push_back(load_broadcast(b, operand, at, result));
    return element(loaded);
  });
}

ValueId Context::filled(DType type, const Shape& sizes, double value) {
  return map(type, sizes, [&](BodyBuilder& b, const Index&) { return b.constant(type, value); });
}

}  // namespace smelt::onnx

#include "onnx/regions.hpp"

#include <memory>
#include <set>

#include "onnx/lower.hpp"
#include "onnx/ops/containers.hpp"
#include "onnx/scope.hpp"

namespace smelt::onnx {
namespace {

using ir::Type;
using Kind = ir::Type::Kind;

// A branch or body under construction.
struct Inner {
  explicit Inner(Context& outer)
      : region(outer.scope().region->state, outer.scope().region),
        scope(outer.scope().child(region)),
        context(scope, outer.node()),
        first_symbol(static_cast<int>(region.state.symbol_names.size())) {}

  // Sizes that hold a symbol made inside mean nothing outside.
  bool is_local(const Expr& size) const {
    bool found = false;
    for_each_leaf(size, [&](const ir::Atom& atom) { found |= atom.id >= first_symbol; });
    return found;
  }

  const Type& output_type(std::size_t position) const { return region.graph.type(region.graph.outputs[position]); }

  ir::Graph finish(const Values& captured) {
    region.facts.update();
    for (const ValueId outer : captured) {
      const auto own = region.captures.find(outer);
      const bool is_read = own != region.captures.end();
      region.graph.inputs.push_back(is_read ? own->second : region.graph.add_value(region.parent->graph.type(outer)));
    }
    return std::move(region.graph);
  }

  Region region;
  Scope scope;
  Context context;
  int first_symbol;
};

Values captured_by(std::initializer_list<const Inner*> inners) {
  std::set<ValueId> all;
  for (const Inner* inner : inners) {
    for (const auto& [outer, own] : inner->region.captures) all.insert(outer);
  }
  return {all.begin(), all.end()};
}

Shape element_shape(const Type& type) { return type.kind == Kind::UnrankedTensor ? Shape{kAnyRank} : type.shape; }

// The type that covers both, with `kAnySize` where a tensor's sizes differ.
Type join(const Type& a, const Type& b) {
  if (a.dtype != b.dtype && a.shape != Shape{kNoElement} && b.shape != Shape{kNoElement}) {
    fail(ErrorKind::Model, "one of its values is {} on one path and {} on another", name_of(a.dtype), name_of(b.dtype));
  }
  if (is_container(a) || is_container(b)) {
    const Kind kind = a.kind == Kind::Sequence || b.kind == Kind::Sequence ? Kind::Sequence : Kind::Optional;
    const DType dtype = a.shape == Shape{kNoElement} ? b.dtype : a.dtype;
    return {dtype, join_element_shapes(element_shape(a), element_shape(b)), kind};
  }
  if (a.kind != Kind::Tensor || b.kind != Kind::Tensor || a.rank() != b.rank()) {
    return {a.dtype, {}, Kind::UnrankedTensor};
  }
  Type both = a;
  for (std::size_t i = 0; i < both.shape.size(); ++i) {
    if (a.shape[i] != b.shape[i]) both.shape[i] = kAnySize;
  }
  return both;
}

// Gives each free size of a tensor a symbol of its own.
Type with_symbols(Context& c, Type type, std::vector<int>& defines) {
  for (Expr& size : type.shape) {
    if (type.kind == Kind::Tensor && size == kAnySize) size = c.new_symbol(defines);
  }
  return type;
}

Type seen_from_outside(const Inner& inner, Type type) {
  for (Expr& size : type.shape) {
    if (inner.is_local(size)) size = kAnySize;
  }
  return type;
}

ValueId as_scalar(Context& c, ValueId value, DType dtype, std::string_view what) {
  if (is_float(c.dtype(value)) || c.graph().type(value).kind != Kind::Tensor) {
    c.reject("{} must be one {}", what, name_of(dtype));
  }
  c.require_equal(product(c.shape(value)), 1, fmt::format("the element count of {}", what));
  return c.cast(c.move(value, {}, [&](const Index&) { return Index(c.shape(value).size(), 0); }), dtype);
}

// What a branch around this one has settled already.
std::optional<bool> settled(const Context& c, const Expr& condition) {
  if (condition.is_constant()) return condition != 0;
  for (const Region* region = c.scope().region; region != nullptr; region = region->parent) {
    if (!region->premise) continue;
    const auto& [earlier, holds] = *region->premise;
    if (earlier == condition || earlier == 1 - condition) return holds == (earlier == condition);
  }
  return std::nullopt;
}

// Null, with the reason in `fault`, if the branch breaks ONNX's rules for these shapes.
std::unique_ptr<Inner> try_branch(Context& c, const Branch& branch, ValueId condition, bool holds,
                                  std::optional<Error>& fault) {
  auto inner = std::make_unique<Inner>(c);
  if (const auto known = c.known_integers(condition)) inner->region.premise.emplace(known->front(), holds);
  try {
    inner->region.graph.outputs = branch(inner->context);
    return inner;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Model || fault) throw;
    fault = error;
    return nullptr;
  }
}

}  // namespace

Shape join_element_shapes(const Shape& a, const Shape& b) {
  if (a == Shape{kNoElement} || b == Shape{kNoElement}) {
    return a == b ? a : a == Shape{kNoElement} ? join_element_shapes(b, b) : join_element_shapes(a, a);
  }
  if (a.size() != b.size() || a == Shape{kAnyRank} || b == Shape{kAnyRank}) return {kAnyRank};
  Shape both;
  for (std::size_t i = 0; i < a.size(); ++i) both.push_back(a[i] == b[i] && a[i].is_constant() ? a[i] : kAnySize);
  return both;
}

ValueId capture(Context& inner, const Context& outer, ValueId value) {
  return inner.scope().region->capture(*outer.scope().region, value);
}

Values add_if(Context& c, ValueId condition, const Branch& then_branch, const Branch& else_branch) {
  condition = as_scalar(c, condition, DType::Bool, "the condition");
  const auto known = c.known_integers(condition);
  if (const auto holds = known ? settled(c, known->front()) : std::nullopt) {
    return *holds ? then_branch(c) : else_branch(c);
  }

  std::optional<Error> fault;
  const auto taken = try_branch(c, then_branch, condition, true, fault);
  const auto other = try_branch(c, else_branch, condition, false, fault);
  if (fault) {
    const Expr choice = c.integer(condition);
    c.require(taken ? choice - 1 : -choice, fmt::format("the branch taken cannot run: {}", fault->what()));
    return taken ? then_branch(c) : else_branch(c);
  }
  const std::size_t count = taken->region.graph.outputs.size();
  if (other->region.graph.outputs.size() != count) c.reject("its branches give different numbers of outputs");
  std::vector<Type> types;
  std::vector<int> defines;
  for (std::size_t i = 0; i < count; ++i) {
    types.push_back(with_symbols(c, join(taken->output_type(i), other->output_type(i)), defines));
  }
  Values inputs = captured_by({taken.get(), other.get()});
  ir::If primitive{taken->finish(inputs), other->finish(inputs)};
  inputs.insert(inputs.begin(), condition);
  return c.add_node(std::move(primitive), inputs, types, defines);
}

bool can_lower(Context& c, const Branch& branch) {
  try {
    Inner inner(c);
    branch(inner.context);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Model && error.kind() != ErrorKind::Unsupported) throw;
    return false;
  } catch (const std::out_of_range&) {
    return false;
  }
}

Values add_loop(Context& c, std::optional<ValueId> trip_limit, std::optional<ValueId> condition, const Values& initial,
                const LoopBody& body) {
  Values inputs = {trip_limit ? as_scalar(c, *trip_limit, DType::I64, "the trip count") : c.scalar(INT64_MAX),
                   condition ? as_scalar(c, *condition, DType::Bool, "the condition") : c.scalar(1, DType::Bool)};
  std::vector<Type> carried;
  for (const ValueId value : initial) carried.push_back(c.graph().type(value));

  std::unique_ptr<Inner> inner;
  for (bool is_settled = false; !is_settled;) {
    inner = std::make_unique<Inner>(c);
    Context& within = inner->context;
    ir::Graph& graph = inner->region.graph;
    inner->region.iteration = within.Builder::input({DType::I64});
    within.Builder::input({DType::Bool});
    for (const Type& type : carried) within.Builder::input(with_symbols(within, type, graph.defines));
    Values arguments = graph.inputs;
    arguments[1] = within.scalar(1, DType::Bool);  // The body runs only while it holds.
    graph.outputs = body(within, arguments);
    if (graph.outputs.size() <= carried.size()) c.reject("its body gives too few outputs");
    graph.outputs[0] = condition ? as_scalar(within, graph.outputs[0], DType::Bool, "the condition") : arguments[1];
    is_settled = true;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      const Type both = join(carried[i], inner->output_type(i + 1));
      is_settled &= both == carried[i];
      carried[i] = both;
    }
  }

  std::vector<int> defines;
  std::vector<Type> types;
  for (const Type& type : carried) types.push_back(with_symbols(c, type, defines));
  const bool never_stops_early = c.known_number(inputs[1]) == 1.0 &&
                                 inner->context.known_number(inner->region.graph.outputs[0]) == 1.0 && trip_limit;
  const auto trips = never_stops_early ? c.known_integers(inputs[0]) : std::nullopt;
  for (std::size_t i = carried.size() + 1; i < inner->region.graph.outputs.size(); ++i) {
    Type type = seen_from_outside(*inner, inner->output_type(i));
    if (type.kind != Kind::Tensor) c.unsupported("a scan output must be a tensor of one rank");
    type.shape.insert(type.shape.begin(), trips ? max(trips->front(), 0) : Expr(kAnySize));
    types.push_back(with_symbols(c, type, defines));
  }
  const Values captured = captured_by({inner.get()});
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  inputs.insert(inputs.end(), captured.begin(), captured.end());
  return c.add_node(ir::Loop{inner->finish(captured), static_cast<int>(carried.size())}, inputs, types, defines);
}

Values lower_subgraph(Context& c, const GraphProto& graph, const Values& arguments) {
  if (arguments.size() > graph.inputs.size()) {
    c.reject("its graph '{}' takes {} inputs, but is given {}", graph.name, graph.inputs.size(), arguments.size());
  }
  Scope scope = c.scope().child(*c.scope().region);
  for (std::size_t i = 0; i < arguments.size(); ++i) scope.names[graph.inputs[i].port.name] = arguments[i];
  return lower_graph(scope, graph);
}

}  // namespace smelt::onnx

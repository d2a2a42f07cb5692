// Operators that rearrange all the elements of a tensor.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/ops/axes.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

// Resolves the 0s and the -1 of a shape that is data before it is read back, so that each size is one plain symbol.
Shape resolved_on_device(Context& c, const Shape& from, ValueId target, bool copies_zeros) {
  const Shape list = c.shape(target);
  const auto length = static_cast<int>(product(list).as_constant().value_or(-1));
  if (length < 0) return c.sizes(target);
  const ValueId flat = c.reshape(target, {length});
  const auto entry = [&](BodyBuilder& b, int i) {
    const Scalar given = cast(b.load(flat, {i}), DType::I64);
    if (!copies_zeros || i >= std::ssize(from)) return given;
    return select(equal(given, b.integer(0)), b.index(nth(from, i)), given);
  };
  Values sizes;
  for (int i = 0; i < length; ++i) {
    sizes.push_back(c.map(DType::I64, {1}, [&](BodyBuilder& b, const Index&) {
      Scalar others = b.integer(1);
      for (int j = 0; j < length; ++j) others = j == i ? others : others * entry(b, j);
      return select(equal(entry(b, i), b.integer(-1)), b.index(product(from)) / others, entry(b, i));
    }));
  }
  return c.sizes(c.concat(sizes, 0));
}

// Cancels the sizes that both sides share first, so that N * 12 / (N * 3) is 4 even where N is 0 or a sum.
Expr inferred_size(Shape from, Shape others) {
  std::erase_if(others, [&](const Expr& size) {
    const auto match = std::ranges::find(from, size);
    if (match == from.end()) return false;
    from.erase(match);
    return true;
  });
  return product(from) / product(others);
}

// A computed size that turns out to be 0 is taken to mean itself, which keeps later sizes plain. ONNX would copy the
// input's size instead. Mostly that is the same or invalid; where it gives another empty shape, the run fails.
void refuse_ambiguous_zeros(Context& c, const Shape& from, const Shape& to, std::optional<int> inferred) {
  std::optional<Expr> copies;
  Expr smallest = 1;
  for (int i = 0; i < std::ssize(to); ++i) {
    const Expr& size = nth(to, i);
    if (i == inferred) continue;
    const Expr own = i < std::ssize(from) ? nth(from, i) : 0;
    const auto factor = own == 0 ? std::nullopt : divide_exactly(size, own);
    const bool is_clear = own == 0 || size.bounds().low > 0 || (factor && factor->bounds().low > 0);
    if (!is_clear) copies = max(copies.value_or(0), min(1 - size, own));
    smallest = min(smallest, is_clear ? size : max(size, own));
  }
  if (!copies) return;
  c.require(-min(*copies, inferred ? smallest : 1 - smallest),
            "a computed size of the new shape is 0, which may mean itself or the input's size: set allowzero");
}

Shape resolved(Context& c, const Shape& from, Shape to, bool copies_zeros) {
  std::optional<int> inferred;
  for (int i = 0; i < std::ssize(to); ++i) {
    Expr& size = nth(to, i);
    if (size == -1) {
      if (inferred) c.reject("its shape has more than one -1");
      inferred = i;
    } else if (size == 0 && copies_zeros) {
      if (i >= std::ssize(from)) c.reject("its shape copies dimension {}, which {} lacks", i, to_string(from));
      size = nth(from, i);
    } else {
      size = c.as_size(size, "a size of the new shape");
    }
  }
  if (copies_zeros) refuse_ambiguous_zeros(c, from, to, inferred);
  if (inferred) {
    Shape others = to;
    others.erase(others.begin() + *inferred);
    nth(to, *inferred) = inferred_size(from, others);
  }
  return to;
}

ValueId reshape(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape from = c.shape(x);
  const bool copies_zeros = !c.flag("allowzero");
  const auto known = c.opset() < 5 ? ir::to_shape(c.ints_attribute("shape")) : c.known_integers(c.integer_input(1));
  // An entry that came from data, however indirectly, may stand for 0 or -1.
  const auto is_data = [](const Expr& size) {
    return size.bounds().low <= -ir::Interval::kUnbounded && !provably_non_negative(size);
  };
  const Shape to = known && std::ranges::none_of(*known, is_data)
                       ? resolved(c, from, *known, copies_zeros)
                       : resolved_on_device(c, from, c.input(1), copies_zeros);
  if (product(from).is_constant() && product(to).is_constant() && product(from) != product(to)) {
    c.reject("cannot reshape {} to {}: the element counts differ", to_string(from), to_string(known.value_or(to)));
  }
  c.require_equal(product(to), product(from), "the element count of the new shape");
  return c.reshape(x, to);
}

ValueId flatten(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape shape = c.shape(x);
  const std::int64_t given = c.int_attribute("axis", 1);
  const int axis = given == c.rank(x) ? c.rank(x) : c.axis(given, c.rank(x));
  return c.reshape(x, {product(part(shape, 0, axis)), product(part(shape, axis))});
}

ValueId squeeze(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape shape = c.shape(x);
  std::vector<int> axes = given_axes(c, 1, c.rank(x));
  if (axes.empty()) {
    // The importer has made a choice of any Squeeze with a symbolic size that may be 1.
    axes = axis_range(0, c.rank(x));
    std::erase_if(axes, [&](int axis) { return nth(shape, axis) != 1; });
  }
  for (const int axis : axes) c.require_equal(nth(shape, axis), 1, fmt::format("dimension {} of the input", axis));
  const AxisSplit split(shape, axes);
  return c.move(x, split.kept(), [&](const Index& at) { return split.join(at, Index(axes.size(), 0)); });
}

ValueId unsqueeze(Context& c) {
  const ValueId x = c.data_input(0);
  const auto added = c.has_input(1) ? product(c.shape(c.input(1))).as_constant() : std::ssize(c.ints_attribute("axes"));
  if (!added) throw LengthIsOpen{c.input(1)};  // NOLINT(hicpp-exception-baseclass)
  const int rank = c.rank(x) + static_cast<int>(*added);
  const std::vector<int> axes = given_axes(c, 1, rank);
  const AxisSplit split(Shape(static_cast<std::size_t>(rank), 1), axes);
  return c.reshape(x, split.join(c.shape(x), Index(axes.size(), 1)));
}

ValueId transpose(Context& c) {
  const ValueId x = c.data_input(0);
  std::vector<int> permutation(c.shape(x).size());
  std::iota(permutation.rbegin(), permutation.rend(), 0);
  if (c.has_attribute("perm")) permutation = c.axes(c.ints_attribute("perm"), c.rank(x));
  c.expect_rank(x, static_cast<int>(permutation.size()), "the input");
  return c.transpose(x, permutation);
}

ValueId expand(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape shape = c.broadcast_shapes(c.shape(x), c.sizes(c.integer_input(1)));
  if (shape == c.shape(x)) return x;
  return c.map(c.dtype(x), shape, [&](BodyBuilder& b, const Index& at) { return c.load_broadcast(b, x, at, shape); });
}

ValueId tile(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape from = c.shape(x);
  Shape to = c.sizes(c.opset() < 6 ? c.cast(c.input(1), DType::I64) : c.integer_input(1));
  // In the first opsets it repeats along one axis.
  if (c.opset() < 6 && c.has_input(2)) {
    const std::optional<double> axis = c.known_number(c.input(2));
    if (!axis) c.unsupported("its axis must be a constant");
    to = with(Shape(from.size(), 1), c.axis(std::llround(*axis), c.rank(x)), to.at(0));
  }
  c.expect_rank(x, static_cast<int>(to.size()), "the input");
  for (std::size_t i = 0; i < to.size(); ++i) to[i] *= from[i];
  return c.move(x, to, [&](Index at) {
    for (std::size_t i = 0; i < at.size(); ++i) at[i] = to[i] == from[i] ? at[i] : at[i] % from[i];
    return at;
  });
}

struct Blocks {
  explicit Blocks(Context& c)
      : x(c.data_input(0)), size(c.int_attribute("blocksize")), depth_first(c.choice("mode", {"DCR", "CRD"}) == "DCR") {
    c.expect_rank(x, 4, "the input");
    if (size < 1) c.reject("its blocksize must be positive");
    shape = c.shape(x);
  }

  ValueId x;
  std::int64_t size;
  bool depth_first;
  Shape shape;
};

ValueId depth_to_space(Context& c) {
  const Blocks blocks(c);
  const Expr size = blocks.size;
  const Shape& from = blocks.shape;
  const Expr depth = from[1] / (size * size);
  c.require_equal(from[1] % (size * size), 0, "the remainder of the channels by the block's area");
  return c.move(blocks.x, {from[0], depth, from[2] * size, from[3] * size}, [&](const Index& at) {
    const Expr within = at[2] % size * size + at[3] % size;
    const Expr channel = blocks.depth_first ? within * depth + at[1] : at[1] * size * size + within;
    return Index{at[0], channel, at[2] / size, at[3] / size};
  });
}

ValueId space_to_depth(Context& c) {
  const Blocks blocks(c);
  const Expr size = blocks.size;
  const Shape& from = blocks.shape;
  c.require_equal(from[2] % size + from[3] % size, 0, "the remainder of the height and width by the blocksize");
  return c.move(blocks.x, {from[0], from[1] * size * size, from[2] / size, from[3] / size}, [&](const Index& at) {
    const Expr within = blocks.depth_first ? at[1] / from[1] : at[1] % (size * size);
    const Expr channel = blocks.depth_first ? at[1] % from[1] : at[1] / (size * size);
    return Index{at[0], channel, at[2] * size + within / size, at[3] * size + within % size};
  });
}

}  // namespace

void add_reshape_ops(Registry& ops) {
  ops.add("DepthToSpace", depth_to_space);
  ops.add("Expand", expand);
  ops.add("Flatten", flatten);
  ops.add("Identity", [](Context& c) { return c.any_input(0); });
  ops.add("Reshape", reshape);
  ops.add("SpaceToDepth", space_to_depth);
  ops.add("Squeeze", squeeze);
  ops.add("Tile", tile);
  ops.add("Transpose", transpose);
  ops.add("Unsqueeze", unsqueeze);
}

}  // namespace smelt::onnx

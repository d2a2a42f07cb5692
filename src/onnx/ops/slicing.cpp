// Operators that cut, join and pad tensors.
#include <algorithm>

#include "onnx/ops/axes.hpp"
#include "onnx/ops/interpolation.hpp"
#include "onnx/registry.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

struct Run {
  Expr start;
  Expr count;
};

// A bound of a slice, with negative ones counted from the end. Exporters write "no bound" as an extreme integer.
Expr slice_bound(const Expr& given, const Expr& size) {
  constexpr std::int64_t kFar = ir::kDimensionBounds.high;
  if (const auto value = given.as_constant()) {
    if (*value >= kFar || *value == INT32_MAX) return size;
    if (*value <= -kFar || *value == INT32_MIN || *value == -INT32_MAX) return -1;
    return *value < 0 ? given + size : given;
  }
  if (provably_non_negative(given)) return given;
  const Expr bounded = min(max(given, -kFar), kFar);
  return bounded + size * is_non_negative(-1 - bounded);
}

Run slice_run(Context& c, const Expr& size, const Expr& given_start, const Expr& given_end, const Expr& step) {
  const Expr start = max(slice_bound(given_start, size), 0);
  const Expr end = slice_bound(given_end, size);
  // The start may lie beyond the end, for then nothing is read.
  const Run forward{start, max(ceil_div(min(end, size) - start, max(step, 1)), 0)};
  const Expr last = min(start, size - 1);
  // An end of "no bound" goes all the way in either direction.
  const Expr stop = given_end == INT64_MAX || given_end == INT32_MAX ? Expr(-1) : max(end, -1);
  const Run backward{last, max(ceil_div(last - stop, max(-step, 1)), 0)};
  c.require(max(step, -step) - 1, "its step is 0");
  const Expr is_forward = is_non_negative(step);
  return {backward.start + is_forward * (forward.start - backward.start),
          max(backward.count + is_forward * (forward.count - backward.count), 0)};
}

ValueId slice(Context& c) {
  const ValueId x = c.data_input(0);
  std::vector<int> axes = given_axes(c, 3, c.rank(x), true);
  const auto list = [&](int position, std::string_view name) {
    return c.opset() < 10 ? ir::to_shape(c.ints_attribute(name)) : c.integers(c.integer_input(position));
  };
  const std::vector<Expr> starts = list(1, "starts");
  const std::vector<Expr> ends = list(2, "ends");
  std::vector<Expr> steps = c.has_input(4) ? list(4, "") : std::vector<Expr>(starts.size(), 1);
  if (axes.empty()) axes = axis_range(0, static_cast<int>(starts.size()));
  if (ends.size() != starts.size() || steps.size() != starts.size() || axes.size() != starts.size()) {
    c.reject("its starts, ends, axes and steps must have one length");
  }
  Shape shape = c.shape(x);
  Index first(shape.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    steps[i] = min(max(steps[i], -ir::kDimensionBounds.high), ir::kDimensionBounds.high);
    const Run run = slice_run(c, nth(shape, axes[i]), starts[i], ends[i], steps[i]);
    nth(first, axes[i]) = run.start;
    nth(shape, axes[i]) = run.count;
  }
  return c.move(x, shape, [&](Index at) {
    for (std::size_t i = 0; i < axes.size(); ++i) nth(at, axes[i]) = nth(first, axes[i]) + nth(at, axes[i]) * steps[i];
    return at;
  });
}

Values split(Context& c) {
  const ValueId x = c.data_input(0);
  const int axis = c.axis(c.int_attribute("axis", 0), c.rank(x));
  const Expr total = nth(c.shape(x), axis);
  Shape sizes = c.has_input(1) ? c.sizes(c.integer_input(1)) : ir::to_shape(c.ints_attribute("split"));
  if (const std::int64_t count = c.int_attribute("num_outputs", c.output_count()); count != c.output_count()) {
    c.reject("its num_outputs is {}, but it names {} outputs", count, c.output_count());
  }
  if (sizes.empty() && c.output_count() > 0) {
    const std::int64_t count = c.output_count();
    const Expr each = c.opset() < 18 ? total / count : ceil_div(total, count);
    sizes.assign(static_cast<std::size_t>(count), each);
    if (c.opset() >= 18) sizes.back() = total - each * (count - 1);
  }
  if (std::ssize(sizes) != c.output_count()) c.reject("it has {} sizes for {} outputs", sizes.size(), c.output_count());
  Values pieces;
  Expr start;
  for (const Expr& size : sizes) start += size;
  c.require_equal(start, total, "the sum of the pieces' sizes");
  start = 0;
  for (const Expr& size : sizes) {
    pieces.push_back(c.slice(x, axis, start, c.as_size(size, "a piece's size")));
    start += size;
  }
  return pieces;
}

ValueId concat(Context& c) {
  const ValueId first = c.data_input(0);
  Values pieces;
  for (int position = 0; position < c.input_count(); ++position) pieces.push_back(c.data_input(position));
  c.expect_same_dtype(pieces);
  // PyTorch starts a growing tensor as an empty vector, whatever its later rank.
  std::erase_if(pieces, [&](ValueId piece) { return c.shape(piece) == Shape{0}; });
  const std::int64_t given_axis = c.int_attribute("axis", 1);
  if (pieces.empty()) return first;
  Shape shape = c.shape(pieces.front());
  const int axis = c.axis(given_axis, c.rank(pieces.front()));
  for (const ValueId piece : pieces) {
    c.expect_rank(piece, static_cast<int>(shape.size()), "one of its inputs");
    const Shape own = c.shape(piece);
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (own[i].is_constant() && !shape[i].is_constant()) shape[i] = own[i];
    }
  }
  for (ValueId& piece : pieces)
    piece = c.conform(piece, with(shape, axis, nth(c.shape(piece), axis)), "one of its inputs");
  return c.concat(pieces, axis);
}

// Where a position outside an axis of `size` takes its element from. `reach` bounds how far outside it lies.
Expr folded_back(const Expr& position, const Expr& size, const Expr& reach, std::string_view mode) {
  if (mode == "edge") return clamped(position, size);
  if (mode == "wrap") return position % size;
  if (!provably_non_negative(size - 1 - reach)) return reflected(position, size);
  // One bounce needs no division.
  const Expr distance = max(position, -position);
  return min(distance, 2 * size - 2 - distance);
}

ValueId pad_with(Context& c, ValueId x, const Shape& before, const Shape& after, std::string_view mode) {
  Shape shape = c.shape(x);
  for (int axis = 0; axis < c.rank(x) && mode != "constant"; ++axis) {
    // These modes see the tensor as negative pads have left it.
    const Expr cut = max(-nth(before, axis), 0);
    const Expr left = c.as_size(nth(shape, axis) - cut - max(-nth(after, axis), 0), "a cropped size");
    const Expr reach = max(max(nth(before, axis), nth(after, axis)), 0);
    c.require(max(left - 1, -reach), "it cannot extend an empty axis");
    x = c.slice(x, axis, cut, left);
  }
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = c.as_size(shape[i] + before[i] + after[i], "a padded size");
  const Shape from = c.shape(x);
  const bool has_fill = c.has_input(2) && product(c.shape(c.data_input(2))) != 0;
  if (has_fill && c.dtype(x) == DType::String) c.expect_same_dtype({x, c.data_input(2)});
  return c.map(c.dtype(x), shape, [&](BodyBuilder& b, Index at) {
    Scalar inside = b.boolean(true);
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (before[i] == 0 && after[i] == 0) continue;
      if (mode == "constant") {
        at[i] += -before[i];
        inside = inside & b.in_range(at[i], from[i]);
      } else {
        at[i] = folded_back(at[i] - max(before[i], 0), from[i], max(before[i], after[i]), mode);
      }
    }
    const Scalar element = b.load(x, at, inside);
    if (element.type() == DType::String) {
      return has_fill ? select(inside, element, c.load_single(b, c.data_input(2))) : element;
    }
    const Scalar fill =
        has_fill ? cast(c.load_single(b, c.input(2)), element.type()) : like(element, c.float_attribute("value", 0));
    return b[fill].op == Op::Constant && b[fill].bits == 0 ? element : select(inside, element, fill);
  });
}

ValueId pad(Context& c) {
  const ValueId x = c.data_input(0);
  const std::vector<int> axes = c.has_input(3) ? c.axes_input(3, c.rank(x), true) : axis_range(0, c.rank(x));
  const std::vector<Expr> pads = c.opset() < 11
                                     ? ir::to_shape(c.ints_attribute(c.has_attribute("paddings") ? "paddings" : "pads"))
                                     : c.integers(c.integer_input(1));
  if (pads.size() != 2 * axes.size())
    c.reject("it has {} pads, but needs two for each of {} axes", pads.size(), axes.size());
  Shape before(c.shape(x).size());
  Shape after = before;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    nth(before, axes[i]) = pads[i];
    nth(after, axes[i]) = pads[axes.size() + i];
  }
  const std::string_view mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (std::ranges::any_of(pads, [](const Expr& amount) { return amount != 0; })) {
    return pad_with(c, x, before, after, mode);
  }
  dismiss(c, {"value"});
  dismiss_inputs(c, {2});
  return x;
}

ValueId center_crop_pad(Context& c) {
  const ValueId x = c.data_input(0);
  const Shape from = c.shape(x);
  const std::vector<int> axes = c.has_attribute("axes") ? given_axes(c, 2, c.rank(x)) : axis_range(0, c.rank(x));
  const Shape sizes = c.sizes(c.integer_input(1));
  if (sizes.size() != axes.size()) c.reject("it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape shape = from;
  for (std::size_t i = 0; i < axes.size(); ++i) nth(shape, axes[i]) = sizes[i];
  return c.map(c.dtype(x), shape, [&](BodyBuilder& b, Index at) {
    for (std::size_t i = 0; i < at.size(); ++i)
      at[i] += max(from[i] - shape[i], 0) / 2 - max(shape[i] - from[i], 0) / 2;
    return b.load(x, at, b.inside(at, from));
  });
}

ValueId triangle(Context& c) {
  const ValueId x = c.data_input(0);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  return c.map(c.dtype(x), c.shape(x), [&](BodyBuilder& b, const Index& at) {
    const Scalar diagonal = c.has_input(1) ? cast(c.load_single(b, c.input(1)), DType::I64) : b.integer(0);
    const Scalar above = b.index(at.back() - at[at.size() - 2]);
    return b.load(x, at, c.flag("upper", true) ? above >= diagonal : above <= diagonal);
  });
}

}  // namespace

void add_slicing_ops(Registry& ops) {
  ops.add("CenterCropPad", center_crop_pad);
  ops.add("Concat", concat);
  ops.add("Pad", pad);
  ops.add("Slice", slice);
  ops.add("Split", split);
  ops.add("Trilu", triangle);
}

}  // namespace smelt::onnx

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

struct Axis {
  std::int64_t size = 1;
  std::int64_t from = 0;  // strides
  std::int64_t to = 0;
};

struct StridedView {
  std::int64_t offset = 0;
  std::vector<Axis> axes;  // outermost first; none has size 1, and neighbours that run on are merged
};

// Calls `work` with a null pointer to a type that can stand for the elements of `dtype` in a copy.
template <class Work>
void with_element_type(DType dtype, const Work& work) {
  if (dtype == DType::String) return work(static_cast<std::string*>(nullptr));
  switch (size_of(dtype)) {
    case 1: return work(static_cast<std::uint8_t*>(nullptr));
    case 2: return work(static_cast<std::uint16_t*>(nullptr));
    case 4: return work(static_cast<std::uint32_t*>(nullptr));
    default: return work(static_cast<std::uint64_t*>(nullptr));
  }
}

// Nothing if the addresses are not affine or leave the tensor.
std::optional<StridedView> view_of(const Call& call, const ir::Index& index, const Tensor& source) {
  const ir::Index coords = ir::coords_of(ir::to_shape(call.shape));
  const auto concrete = [&](const ir::Atom& leaf) -> std::optional<ir::Expr> {
    const auto id = static_cast<std::size_t>(leaf.id);
    return leaf.kind == ir::AtomKind::Coord ? coords.at(id) : ir::Expr(call.symbols.at(id));
  };
  const ir::Expr address = substitute(ir::flatten(index, ir::to_shape(source.shape())), concrete);
  if (address.bounds().low < 0 || address.bounds().high >= source.element_count()) return std::nullopt;

  Dims strides(coords.size());
  for (const ir::Term& term : address.terms()) {
    if (term.factors.size() != 1 || term.factors[0]->kind != ir::AtomKind::Coord) return std::nullopt;
    strides[static_cast<std::size_t>(term.factors[0]->id)] = term.coefficient;
  }
  StridedView view{address.constant(), {}};
  std::int64_t dense = element_count(call.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    Axis next{call.shape[axis], strides[axis], dense /= call.shape[axis]};
    if (next.size == 1) continue;
    if (!view.axes.empty() && view.axes.back().from == next.from * next.size) {
      next.size *= view.axes.back().size;
      view.axes.pop_back();
    }
    view.axes.push_back(next);
  }
  return view;
}

// Goes tile by tile, so that a transposition stays in the cache on both sides.
template <class T>
void copy_plane(const T* from, T* to, Axis rows, Axis columns) {
  constexpr std::int64_t kTile = 32;
  const std::int64_t width = columns.from == 1 ? columns.size : kTile;
  for (std::int64_t top = 0; top < rows.size; top += kTile) {
    for (std::int64_t left = 0; left < columns.size; left += width) {
      const std::int64_t right = std::min(left + width, columns.size);
      for (std::int64_t row = top; row < std::min(top + kTile, rows.size); ++row) {
        for (std::int64_t column = left; column < right; ++column) {
          to[row * rows.to + column] = from[row * rows.from + column * columns.from];
        }
      }
    }
  }
}

template <class T>
void copy_view(const T* from, T* to, std::vector<Axis> axes) {
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{});
  const Axis columns = axes.back();
  axes.pop_back();
  const auto finest = std::ranges::min_element(axes, {}, [](const Axis& axis) { return std::abs(axis.from); });
  const Axis rows = *finest;
  axes.erase(finest);

  Dims sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.size);
  Dims index(axes.size());
  for (std::int64_t left = element_count(sizes); left > 0; --left, next_index(index, sizes)) {
    std::int64_t source = 0;
    std::int64_t target = 0;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      source += index[axis] * axes[axis].from;
      target += index[axis] * axes[axis].to;
    }
    copy_plane(from + source, to + target, rows, columns);
  }
}

}  // namespace

std::optional<Tensor> copy_strided(const Call& call, const ir::Body& body) {
  if (body.instructions.size() != 1 || body[0].op != ir::Op::Load) return std::nullopt;
  const Tensor& source = call.inputs[static_cast<std::size_t>(body[0].operand)];
  const std::int64_t count = element_count(call.shape);
  if (source.dtype() != call.dtype || count == 0) return std::nullopt;
  const std::optional<StridedView> view = view_of(call, body[0].index, source);
  if (!view) return std::nullopt;
  const bool runs_on = std::ranges::all_of(view->axes, [](const Axis& axis) { return axis.from == axis.to; });
  if (runs_on && count == source.element_count()) return source.reshaped(call.shape);

  Tensor output(call.dtype, call.shape);
  with_element_type(call.dtype, [&]<class T>(T*) {
    copy_view(static_cast<const T*>(source.data()) + view->offset, static_cast<T*>(output.data()), view->axes);
  });
  return output;
}

Tensor evaluate_primitive(const Call& call, const ir::Concat& concat) {
  Tensor output(call.dtype, call.shape);
  if (output.element_count() == 0) return output;
  const std::int64_t rows = element_count(Dims(call.shape.begin(), call.shape.begin() + concat.axis));
  const std::int64_t width = output.element_count() / rows;
  std::int64_t left = 0;
  for (const Tensor& piece : call.inputs) {
    const std::int64_t length = piece.element_count() / rows;
    ensure(left + length <= width, "the pieces of a concatenation fit its output");
    with_element_type(call.dtype, [&]<class T>(T*) {
      copy_plane(static_cast<const T*>(piece.data()), static_cast<T*>(output.data()) + left, {rows, length, width},
                 {length, 1, 1});
    });
    left += length;
  }
  ensure(left == width, "the pieces of a concatenation fill its output");
  return output;
}

}  // namespace smelt::reference

#include "passes/conv/gather_filter.hpp"

#include <algorithm>
#include <cstring>

#include "ir/weight_kinds.hpp"
#include "passes/precision/narrow_weights.hpp"
#include "reference/primitives.hpp"

namespace smelt::passes {
namespace {

constexpr std::int64_t kOutside = -1;

// Tells `note` of each element's position in the source, in order.
Tensor gather(const Tensor& source, const Dims& shape, const Locate& locate, auto note) {
  Tensor result(source.dtype(), shape);
  const std::size_t size = size_of(source.dtype());
  auto* to = static_cast<std::byte*>(result.data());
  std::fill_n(to, result.byte_count(), std::byte{});
  Dims at(shape.size());
  Dims from(source.shape().size());
  for (std::int64_t i = 0, count = result.element_count(); i < count; ++i, to += size) {
    locate(at, from);
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < from.size() && position != kOutside; ++axis) {
      const bool inside = from[axis] >= 0 && from[axis] < source.shape()[axis];
      position = inside ? position * source.shape()[axis] + from[axis] : kOutside;
    }
    if (position != kOutside)
      std::memcpy(to, static_cast<const std::byte*>(source.data()) + static_cast<std::size_t>(position) * size, size);
    note(position);
    reference::next_index(at, shape);
  }
  return result;
}

}  // namespace

Tensor gathered(const Tensor& source, const Dims& shape, const Locate& locate) {
  return gather(source, shape, locate, [](std::int64_t) {});
}

ir::ValueId gather_filter(ir::Builder& builder, ir::Conv& conv, ir::ValueId weights, const Dims& shape,
                          const Locate& locate) {
  const Tensor kinds(DType::U8, shape);
  auto* kind = static_cast<ir::WeightKind*>(kinds.data());
  bool are_plain = true;
  const Tensor filter = gather(*builder.graph().constant(weights), shape, locate, [&](std::int64_t position) {
    *kind = position == kOutside ? ir::WeightKind::Filler : ir::weight_kind(conv, position);
    are_plain &= *kind++ == ir::WeightKind::Plain;
  });
  conv.weight_kinds = are_plain || !is_float(filter.dtype()) ? std::nullopt : std::optional(kinds);
  return constant_like(builder, weights, filter);
}

}  // namespace smelt::passes

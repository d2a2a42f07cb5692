#pragma once

#include <optional>
#include <vector>

#include "ir/builder.hpp"

namespace smelt::backends {

struct Geometry {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;
  std::int64_t groups = 1;
  bool transposed = false;
  std::int64_t extra = 0;  ///< Added to each size of the output.
};

/// The result has the first input's type, unless `sum` gives another.
inline ir::ValueId convolve(ir::Builder& build, std::vector<ir::ValueId> inputs, const Geometry& g,
                            std::optional<DType> sum = {}) {
  const ir::Shape x = build.shape(inputs[0]);
  const ir::Shape w = build.shape(inputs[1]);
  const std::size_t spatial = x.size() - 2;
  ir::Type output{sum.value_or(build.dtype(inputs[0])), {x[0], g.transposed ? w[1] * g.groups : w[0]}};
  for (std::size_t axis = 2; axis < x.size(); ++axis) {
    const ir::Expr loss = (w[axis] - 1) * g.dilation + 1 - 2 * g.pad;
    output.shape.push_back((g.transposed ? (x[axis] - 1) * g.stride + loss : (x[axis] - loss) / g.stride + 1) +
                           g.extra);
  }
  const ir::Conv conv{
      {inputs.size() == 3}, Dims(spatial, g.stride), Dims(spatial, g.dilation), ir::Shape(spatial, g.pad), g.groups,
      g.transposed};
  return build.add(conv, std::move(inputs), output);
}

}  // namespace smelt::backends

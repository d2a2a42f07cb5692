#pragma once

#include <optional>
#include <vector>

#include "ir/analysis.hpp"
#include "ir/body_builder.hpp"

namespace smelt::passes {

/// A tensor that is `(elements[index] - zero) * scale`, with elements in U8, I8 or F8E4M3FN. The parts are over the
/// tensor's own coordinates.
struct QuantizedFactor {
  using Formula = ir::BodyBuilder::Finished;

  ir::ValueId elements = 0;
  ir::Index index;
  Formula scale;                             ///< F32.
  Formula zero;                              ///< I64, in the range of the elements' type.
  std::optional<std::int64_t> uniform_zero;  ///< If the zero point is one known number.
};

/// Follows `value` back through movement, scaling and casts. `nodes` are those that `uses` describes.
std::optional<QuantizedFactor> quantized_factor(const ir::Graph& graph, const std::vector<ir::Node>& nodes,
                                                const ir::UseIndex& uses, ir::ValueId value);

/// Whether it is a Map from 8-bit elements to the floats or integers that a product may take.
bool widens_bytes(const ir::Graph& graph, const ir::Node& node);

/// The number that instruction `id` is, if it is a constant or a widening of one.
std::optional<double> constant_number(const ir::Body& body, int id);

}  // namespace smelt::passes

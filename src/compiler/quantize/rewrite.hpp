#pragma once

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/products.hpp"
#include "smelt/options.hpp"

namespace smelt::quantize {

/// Makes `products` multiply in int8 or fp8. `calibration` must have a range, of the right length, for the first factor
/// of each. Afterwards positions and labels are no longer the same.
void rewrite_products(ir::Graph& graph, const Products& products, const Calibration& calibration, Precision precision);

}  // namespace smelt::quantize

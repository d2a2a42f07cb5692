#pragma once

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/products.hpp"

// Ranges that Smelt did not measure.
namespace smelt::quantize {

/// For timing alone. They give the kernels that a real calibration would.
Calibration made_up_calibration(const ir::Graph& graph, const Products& products);

/// From the largest magnitudes of ONNX tensors, by name. A tensor that is not named takes the range of the one that it
/// is selected from, or else has none.
Calibration calibration_from_peaks(const ir::Graph& graph, const Products& products,
                                   const std::map<std::string, float>& peaks);

}  // namespace smelt::quantize

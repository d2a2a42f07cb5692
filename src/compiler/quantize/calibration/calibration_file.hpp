#pragma once

#include <filesystem>
#include <functional>

#include "compiler/quantize/calibration/calibration.hpp"
#include "compiler/quantize/products.hpp"

namespace smelt::quantize {

/// Writes the format that docs/quantization.md describes.
void save_calibration(const std::filesystem::path& path, const Calibration& calibration);

/// Makes the model's graph with every scale and shift folded into the weights. A file may know its model in that form.
using FullyFolded = std::function<ir::Graph()>;

/// Reads that format, or TensorRT's calibration cache. Throws if the file does not belong to the model.
Calibration load_calibration(const std::filesystem::path& path, const ir::Graph& graph, const Products& products,
                             const FullyFolded& fully_folded);

}  // namespace smelt::quantize

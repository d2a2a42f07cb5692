#pragma once

#include <string>

#include "onnxruntime/graph.hpp"

namespace smelt::provider {

/// The bytes of an ONNX model that is `part` of `graph`. The host shows its graph only through functions.
std::string write_model(Ort::ConstGraph graph, const Part& part);

}  // namespace smelt::provider

#pragma once

#include <string>

#include "ir/graph.hpp"

namespace smelt::passes {

/// Such as "fp16" or "int64".
inline std::string precision_name(DType dtype) {
  switch (dtype) {
    case DType::F64: return "fp64";
    case DType::F32: return "fp32";
    case DType::F16: return "fp16";
    case DType::BF16: return "bf16";
    case DType::F8E4M3FN: return "fp8";
    default: return std::string(name_of(dtype));
  }
}

/// As `KernelInfo::precision`: that of a product's factors, else that of the result.
inline std::string precision_name(const ir::Graph& graph, const ir::Node& node) {
  if (!node.regions().empty() || node.outputs.empty()) return "";
  if (node.anchor() == nullptr && node.as<ir::Attention>() == nullptr)
    return precision_name(graph.dtype(node.outputs[0]));
  const DType factor = graph.dtype(node.inputs[0]);
  return precision_name(factor == DType::U8 ? DType::I8 : factor);
}

}  // namespace smelt::passes

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt {

/// An ONNX tensor that a kernel has just left in memory.
struct Observation {
  std::string name;
  Tensor tensor;    ///< A dense copy on the host. What the build quantised comes as the FP32 values that it stands for.
  DType stored_as;  ///< The type in which the engine holds it.
  KernelInfo kernel;
  /// The ONNX nodes that lead to it from the model's inputs and from the tensors observed so far, in order.
  std::vector<std::string> nodes;
};

/// Sees the tensors between an engine's kernels. What happens inside an If or a Loop counts as one kernel.
class Observer {
 public:
  virtual ~Observer() = default;
  /// Declining a tensor brings offers of those that share its memory, such as its slices.
  virtual bool wants(const std::string& name) = 0;
  /// It may return a host tensor of the same shape. Later kernels then read that, rounded to the stored type.
  virtual std::optional<Tensor> see(const Observation& observation) = 0;
};

}  // namespace smelt

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt {

/// A tensor that a kernel reads or writes.
struct Operand {
  std::string name;
  DType dtype = DType::F32;
  Dims shape;
  bool is_weight = false;
};

/// What one call of a kernel has to do. It is counted from the graph, not measured.
struct Work {
  /// Operations on floats, with a multiply-add as two.
  double flops = 0;
  /// The least traffic: each element that is read or written, once.
  double bytes = 0;
  /// Such as "fp16" or "tf32": that of a product's factors, else that of the largest tensor.
  std::string precision;
  /// A matrix product, a convolution or an attention.
  bool is_product = false;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

/// One kernel in one run. `milliseconds`, `work.flops` and `work.bytes` are sums over its calls.
struct KernelProfile : KernelTime {
  std::int64_t calls = 0;
  Work work;
  /// The innermost branch or loop body that holds it, as a position in `Profile::regions`.
  std::optional<std::size_t> region;
};

/// A branch of an If, or the body of a Loop.
struct RegionProfile {
  std::string node;  ///< Such as "If '/gate'".
  std::string role;  ///< "then", "else" or "body".
  std::optional<std::size_t> parent;
  std::int64_t runs = 0;
};

struct Profile {
  std::vector<KernelProfile> kernels;  ///< In the engine's order.
  std::vector<RegionProfile> regions;  ///< All of them, each after its parent.
};

/// What a run holds on the engine's device, in bytes, according to the memory plan.
struct Footprint {
  std::size_t weights = 0;
  std::size_t activations = 0;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  /// Some sizes depend on the data, so they are guesses.
  bool is_estimate = false;

  std::size_t total() const { return weights + activations + inputs + outputs; }
};

}  // namespace smelt

#pragma once

#include <optional>
#include <string>

#include "backends/cuda/codegen/kernel_writer.hpp"
#include "ir/packed_weights.hpp"

namespace smelt::backends::cuda {

/// A product's packed weights, as the kernels that unpack them in registers read them. The codes stay as they are
/// given. The scales and zero points for 16 columns and 128 bytes of their codes form one record.
class PackedFactor {
 public:
  /// Nothing unless `map` unpacks the product's weights, in blocks that those kernels can take.
  static std::optional<PackedFactor> of(const Lowering& lowering, const ir::Node* map);

  int bits() const { return weights_.bits; }
  std::int64_t record_bytes() const;
  /// Whether every weight is finite in `dtype`, whatever its code.
  bool fits(DType dtype) const;
  /// For a warpgroup to make 128 bytes of weights of this type.
  double unpacking_cycles(DType dtype) const;
  /// The constants and functions that describe it to a kernel.
  std::string hooks(KernelWriter& writer) const;

 private:
  PackedFactor(const Lowering& lowering, const ir::PackedWeights& weights)
      : graph_(&lowering.graph()), weights_(weights) {}

  std::int64_t block_bytes() const { return weights_.block_size(*graph_) * bits() / 8; }
  std::int64_t record_scales() const;
  Tensor make_records() const;

  const ir::Graph* graph_;
  ir::PackedWeights weights_;
  Tensor records_;
};

/// Defines the member `name`, which gives a tensor's bytes.
std::string bytes_hook(KernelWriter& writer, const char* name, const Operand& tensor);

}  // namespace smelt::backends::cuda

#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/cuda/kernel.hpp"
#include "backends/cuda/target.hpp"
#include "backends/cuda/weight_table.hpp"
#include "passes/precision/pins.hpp"
#include "schedule/layout.hpp"
#include "smelt/options.hpp"

namespace smelt::backends::cuda {

/// What all the kernels of an engine are made for, and what they share.
struct Compilation {
  Target target;
  Precision precision = Precision::Fp32;
  /// Values of the symbols to tune for. The first is the likeliest; a GEMM gets a variant for each.
  std::vector<ir::Bindings> hints;
  WeightTable weights{};
  std::vector<std::string> faults{};              ///< The message of each fault code, from 1 on.
  std::vector<ir::Narrowing> watched{};           ///< The tensor of each overflow flag.
  std::vector<const ir::Node*> ticket_holders{};  ///< Each has its own, as they may run side by side.
  passes::Pins pins{};
  std::map<std::string, int> widened{};  ///< As `Settings` has them.

  bool decodes = false;         ///< Whether the model keeps a cache, and so is likely to run on one token at a time.
  bool spares_kernels = false;  ///< Whether a kernel must earn the time that it takes to compile.

  /// Whether transcendental functions need be no better than 16-bit floats.
  bool allows_quick_math() const { return precision != Precision::Fp32 && precision != Precision::Tf32; }
  /// Whether products of this type may use the tensor cores. They multiply integers exactly, so at any precision.
  bool has_tensor_cores(DType factor) const {
    return target.multiplies(factor) && (precision != Precision::Fp32 || !is_float(factor));
  }
  /// The memory that kernels report to: a word for the code of a fault, and then the overflow flags.
  std::size_t fault_words() const { return 1 + watched.size(); }
  std::int64_t tickets_of_node() const { return std::int64_t{4} * target.multiprocessors; }
};

/// One node on its way to kernels.
struct Lowering {
  Compilation& compilation;
  const schedule::Schedule& schedule;
  const ir::Node& node;

  const ir::Graph& graph() const { return schedule.graph; }
  std::int64_t likely(const ir::Expr& size) const { return graph().likely(size); }
  ir::ValueId input(int slot) const { return node.inputs[static_cast<std::size_t>(slot)]; }
  ir::ValueId result() const { return node.outputs.front(); }
  DType result_dtype() const { return graph().dtype(result()); }
};

}  // namespace smelt::backends::cuda

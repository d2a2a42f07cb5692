#pragma once

#include <functional>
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
  std::vector<std::string> faults{};  ///< The message of each fault code, from 1 on.
  passes::Pins pins{};

  /// Whether transcendental functions need be no better than 16-bit floats.
  bool allows_quick_math() const { return precision != Precision::Fp32 && precision != Precision::Tf32; }
  std::int64_t likely(const ir::Expr& expr) const { return ir::evaluate(expr, hints.front()); }
};

/// One node on its way to kernels.
struct Lowering {
  Compilation& compilation;
  const schedule::Schedule& schedule;
  const ir::Node& node;

  const ir::Graph& graph() const { return schedule.graph; }
  ir::ValueId input(int slot) const { return node.inputs[static_cast<std::size_t>(slot)]; }
  ir::ValueId result() const { return node.outputs.front(); }
  DType result_dtype() const { return graph().dtype(result()); }
};

/// One way to run a node.
struct Tactic {
  std::string name;  ///< Engines and timing caches store it.
  std::function<Kernel()> kernel;
  std::function<double(const ir::Bindings&)> cycles{};  ///< Unset where there is no model of them.
};

// Each lists a node's tactics, from the one that is likely to be fastest.
std::vector<Tactic> map_tactics(const Lowering& lowering);
std::vector<Tactic> tensor_core_tactics(const Lowering& lowering, const ir::Bindings& symbols);
std::vector<Tactic> depthwise_tactics(const Lowering& lowering, const ir::Bindings& symbols);

bool suits_depthwise(const ir::Graph& graph, const ir::Node& anchor);
Kernel plain_gemm_kernel(const Lowering& lowering);
Kernel attention_kernel(const Lowering& lowering);
/// The launches, in order, of a PrefixScan, Scatter, Sort or Nms.
std::vector<Kernel> irregular_kernels(const Lowering& lowering);
/// Gives the irregular nodes that need working memory a second output for it.
void add_workspaces(ir::Graph& graph);

}  // namespace smelt::backends::cuda

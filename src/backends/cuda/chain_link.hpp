#pragma once

#include <functional>
#include <optional>
#include <span>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// A node in a chain, and whether anything but the next one reads its result.
struct ChainLink {
  Lowering lowering;
  bool stores_result = true;
};

/// One way to run a chain.
struct ChainPlan {
  std::function<double(const ir::Bindings&)> cycles;
  std::function<Kernel()> kernel;
  bool uses_wgmma = false;
  ir::Expr applies = 1;  ///< 0 at the shapes at which the links run their own kernels.
};

/// Whether all are products of one kind for the tensor cores, each with the last one's result as its left factor.
bool are_chained_products(std::span<const ChainLink> links);

/// Of the time for its loads and stores, what a kernel does not hide behind its arithmetic.
inline constexpr double kExposedShare = 0.34;

/// The bytes that a multiprocessor moves to and from the L2 cache in a cycle, in a launch of so many blocks.
double cache_rate(const Target& target, double blocks);
// What each family's model of products predicts, brought to the scale of measured times.
inline double calibrated_hopper_cycles(double predicted) { return 1.25 * predicted - 360; }
inline double calibrated_ampere_cycles(double predicted) { return 0.8 * predicted - 1000; }

// These count the trips through memory too.
double cycles_alone(const Lowering& lowering, const ir::Bindings& symbols);
double cycles_chained(std::span<const ChainLink> links, const ChainPlan& plan, const ir::Bindings& symbols);

}  // namespace smelt::backends::cuda

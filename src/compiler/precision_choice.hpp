#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph.hpp"
#include "smelt/options.hpp"

namespace smelt::compiler {

/// What a CPU makes of the precision asked for. 8 bits are part of the graph; 16 it has only by emulation.
Precision precision_on_cpu(const BuildOptions& options);
/// Says so, if the CPU does not run the precision that was asked for.
void notify_of_cpu_precision(const LoadOptions& options, Precision asked);
/// Throws unless each of `patterns` matches one of `node_names`.
void check_pins(const std::vector<std::string>& patterns, const std::vector<std::string>& node_names);

/// The origins of the products that keep true FP32 factors at this precision, as they feed integers.
std::set<std::string> exact_products_of(const ir::Graph& graph, Precision precision);

}  // namespace smelt::compiler

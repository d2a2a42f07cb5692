#pragma once

#include <functional>
#include <string>

#include "backends/cuda/codegen/code.hpp"

// A Map as a part of another kernel.
namespace smelt::backends::cuda {

/// Whether a whole block can compute one row of it as a load hook: a norm, say, or a gate.
bool suits_row_hook(const ir::Graph& graph, const ir::Node& map);

/// Statements with which all `threads` of a block write the Map's row number `row` to the pointer `to`. The rows must
/// fill whole units of 16 bytes.
std::string row_hook(KernelWriter& writer, const ir::Node& map, int threads);

/// The text of the results at `indices` of the Map that is being lowered, all worked out by one thread. Its reductions
/// are unrolled, so their sizes must be fixed.
std::vector<std::string> evaluate_map(Code& code, std::vector<ir::Index> indices,
                                      const std::function<Operand(int)>& operands);

}  // namespace smelt::backends::cuda

#pragma once

#include <set>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// The results of the convolutions whose epilogues can give the statistics of strip_moments.hpp.
std::set<ir::ValueId> find_measurable(const Compilation& compilation, const ir::Graph& graph);

/// Makes each such table its convolution's second output.
void fuse_statistics(const Compilation& compilation, ir::Graph& graph);

}  // namespace smelt::backends::cuda

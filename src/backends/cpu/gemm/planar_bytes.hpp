#pragma once

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/gemm/block_epilogue.hpp"

namespace smelt::backends::cpu {

/// Whether a convolution of bytes is one that no other product follows, so that its result should be planar, and has
/// planes that suit vectors along the pixels. The graph must have all its nodes, which a pass or a schedule may not.
bool stays_planar(const ir::Graph& graph, const ir::Node& node);

/// Whether the layouts that were chosen call for this kernel.
bool lies_planar(const AnchorProblem& problem);

/// For a problem that lies planar. The epilogue takes the images one by one.
std::unique_ptr<Kernel> make_planar_kernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue);

}  // namespace smelt::backends::cpu

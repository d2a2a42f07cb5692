#pragma once

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/gemm/block_epilogue.hpp"

namespace smelt::backends::cpu {

/// Whether a convolution of bytes is depthwise, with constant weights and channels enough for vectors along them.
bool has_byte_windows(const ir::Graph& graph, const ir::Node& node);

/// Such a convolution of an image with dense channels. The epilogue takes the images one by one.
std::unique_ptr<Kernel> make_byte_window_kernel(const Site& site, const AnchorProblem& problem, BlockEpilogue epilogue);

}  // namespace smelt::backends::cpu

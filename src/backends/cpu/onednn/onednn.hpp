#pragma once

#include <memory>

#include "backends/cpu/anchor_problem.hpp"
#include "smelt/description.hpp"

namespace smelt::backends::cpu {

/// A float convolution of dense channels-last images.
/// Null if this build has no oneDNN, or that has nothing better than its reference code for the problem.
std::unique_ptr<Kernel> make_onednn_kernel(const Site& site, const AnchorProblem& problem);
/// Likewise a convolution of one group, or a MatMul, of 8-bit integers. Null too if oneDNN's sums could saturate.
/// They pass through a float, so unless `may_round`, it is also null if they could exceed 2^24.
std::unique_ptr<Kernel> make_onednn_integer_kernel(const Site& site, const AnchorProblem& problem, bool may_round);
Finding diagnose_onednn();

}  // namespace smelt::backends::cpu

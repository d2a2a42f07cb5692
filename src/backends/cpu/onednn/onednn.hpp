#pragma once

#include <memory>

#include "backends/cpu/anchor_problem.hpp"
#include "smelt/description.hpp"

namespace smelt::backends::cpu {

/// A convolution of dense channels-last images.
/// Null if this build has no oneDNN, or that has nothing better than its reference code for the problem.
std::unique_ptr<Kernel> make_onednn_kernel(const Site& site, const AnchorProblem& problem);
Finding diagnose_onednn();

}  // namespace smelt::backends::cpu

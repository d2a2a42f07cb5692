#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/post_ops.hpp"

// Like the products that they build on, these give null if the operands of `ops` do not have dense rows.
namespace smelt::backends::cpu {

/// Whether a vector can hold a whole group of the convolution, as it can of a depthwise one.
bool has_narrow_groups(const AnchorProblem& problem);
/// Such a convolution, of any rank, transposed or not.
std::unique_ptr<Kernel> make_window_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops);
/// Null unless it is depthwise in one or two axes, with constant weights and one of the commonest widths and strides.
std::unique_ptr<Kernel> make_sliding_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops);
/// The last step of a transposed convolution, whose input is now each pixel's products with each tap: it adds them up.
std::unique_ptr<Kernel> make_overlap_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops);

/// A transposed convolution of one group.
std::unique_ptr<Kernel> make_transposed_kernel(const Site& site, const AnchorProblem& problem, const PostOps& ops);

/// Follows the `product` of an emulated GPU's rewritten filter, and works out again, by the kinds of its weights, the
/// sums that are not finite.
std::unique_ptr<Kernel> with_mended_sums(const AnchorProblem& problem, std::unique_ptr<Kernel> product);

using KernelMaker = std::function<std::unique_ptr<Kernel>(const Site&, const AnchorProblem&, const PostOps&)>;
/// A convolution as one kernel of `make` for each of its groups, or for each of its images.
std::unique_ptr<Kernel> make_kernel_by_groups(const Site& site, const AnchorProblem& problem, const PostOps& ops,
                                              const KernelMaker& make);
std::unique_ptr<Kernel> make_kernel_by_images(const Site& site, const AnchorProblem& problem, const PostOps& ops,
                                              const KernelMaker& make);

}  // namespace smelt::backends::cpu

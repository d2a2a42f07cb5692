#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/formula.hpp"

namespace smelt::backends::cpu {

using BoxKernelMaker = std::function<std::unique_ptr<Kernel>(const Formula&, const View& box)>;

/// Computes the inside of a padded tensor apart from its borders, so that neither needs a mask. Null unless the
/// formula's first guard holds in a box that is most of the output.
std::unique_ptr<Kernel> make_padding_kernel(const Site& site, const Formula& formula, const View& output,
                                            const BoxKernelMaker& make);

}  // namespace smelt::backends::cpu

#pragma once

#include <functional>

#include "ir/builder.hpp"

namespace smelt::passes {

using Locate = std::function<void(const Dims& at, Dims& from)>;

/// result[at] = source[from], or zero where that lies outside the source.
Tensor gathered(const Tensor& source, const Dims& shape, const Locate& locate);

/// Likewise for the constant weights of `conv`, whose kinds it keeps in step.
ir::ValueId gather_filter(ir::Builder& builder, ir::Conv& conv, ir::ValueId weights, const Dims& shape,
                          const Locate& locate);

}  // namespace smelt::passes

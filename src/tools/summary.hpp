#pragma once

#include <string>

#include "smelt/tensor.hpp"

namespace smelt::tools {

/// The elements of a small host tensor; for a larger one its least, mean and greatest, and any NaNs and infinities.
std::string summarize(const Tensor& tensor);

}  // namespace smelt::tools

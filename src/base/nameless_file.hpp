#pragma once

#include <optional>

#include "smelt/tensor.hpp"

namespace smelt {

/// A copy of a numeric host tensor that takes disk in place of memory: it is mapped from a file with no name, in
/// `TMPDIR` or else /var/tmp. Unset if there is no room for it.
std::optional<Tensor> copy_to_nameless_file(const Tensor& tensor);

}  // namespace smelt

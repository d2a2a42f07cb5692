#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "smelt/tensor.hpp"

namespace smelt {

/// A file with no name, in `TMPDIR` or else /var/tmp. It is not open if there is no room for `bytes`.
Descriptor open_nameless_file(std::uint64_t bytes);

/// A copy of a numeric host tensor that takes disk in place of memory, in such a file.
std::optional<Tensor> copy_to_nameless_file(const Tensor& tensor);

}  // namespace smelt

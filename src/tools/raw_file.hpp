#pragma once

#include <optional>
#include <string_view>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

/// Reads little-endian elements of the port's type, and refuses text and files of other formats. With no `shape`, the
/// file's size decides the port's one free dimension, and a notice says how.
Tensor parse_raw(std::string_view content, const Port& port, const std::optional<Dims>& shape, const Notify& notify);

}  // namespace smelt::tools

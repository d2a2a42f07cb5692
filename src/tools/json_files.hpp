#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt::tools {

/// Finds the input for one of a file's `count` arrays. A file that is a bare array gives it an empty name.
using PortFinder = std::function<const Port&(std::string_view name, std::size_t count)>;

struct InputArray {
  const Port* port = nullptr;
  Tensor tensor;
};

/// Reads a nested list, a flat list, a scalar, or an object of those by input name, in each input's own type.
std::vector<InputArray> parse_json_arrays(std::string_view text, const PortFinder& find_port);

/// Reads a list of labels, an object of them by class number, or a Hugging Face config with `id2label`.
std::vector<std::string> parse_json_labels(std::string_view text);

}  // namespace smelt::tools

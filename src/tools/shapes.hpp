#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "smelt/description.hpp"
#include "smelt/tensor.hpp"

namespace smelt::tools {

/// Shapes by input name.
using Shapes = std::map<std::string, Dims>;

/// Parses "1x3x8x8" or "scalar". An error quotes `whole`.
Dims parse_sizes(std::string_view sizes, std::string_view whole);

/// Parses texts such as "x:1x3x8x8", "x:1X3X8X8" and "x:1,3,8,8".
Shapes parse_shapes(const std::vector<std::string>& texts);

/// Such as "[batch, 3, 224, 224]".
std::string declared_shape(const Port& port);

/// The inputs, with the dimensions that `shapes` decides made fixed, also where other inputs share their names.
std::vector<Port> with_shapes(std::vector<Port> inputs, const Shapes& shapes);

/// The same for the shapes that an engine was tuned for, which decide only what is still free.
std::vector<Port> with_tuned_shapes(std::vector<Port> inputs, Shapes tuned);

/// The shapes of the inputs that have no free dimension.
Shapes fixed_shapes(const std::vector<Port>& inputs);

/// The shape of `count` elements that came without one. The count may decide one free dimension.
Dims shape_for_count(const Port& port, std::int64_t count);

}  // namespace smelt::tools

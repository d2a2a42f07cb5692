#include "tools/shapes.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"
#include "runtime/feeds.hpp"
#include "tools/text.hpp"

namespace smelt::tools {

Dims parse_sizes(std::string_view sizes, std::string_view whole) {
  Dims shape;
  if (sizes == "scalar") return shape;
  for (const std::string_view piece : split(sizes, "xX,")) {
    std::int64_t size = -1;
    const char* const end = piece.data() + piece.size();
    if (std::from_chars(piece.data(), end, size).ptr != end || size < 0) {
      fail(ErrorKind::Usage, "'{}' in the shape '{}' is not a size; write it as name:1x3x224x224", piece, whole);
    }
    shape.push_back(size);
  }
  return shape;
}

Shapes parse_shapes(const std::vector<std::string>& texts) {
  Shapes shapes;
  for (const std::string& text : texts) {
    const std::size_t colon = text.rfind(':');  // names such as "input:0" have colons of their own
    if (colon == std::string::npos || colon == 0) {
      fail(ErrorKind::Usage, "the shape '{}' names no input; write it as name:1x3x224x224", text);
    }
    const std::string name = text.substr(0, colon);
    if (!shapes.emplace(name, parse_sizes(std::string_view(text).substr(colon + 1), text)).second) {
      fail(ErrorKind::Usage, "input '{}' has two shapes; give it one", name);
    }
  }
  return shapes;
}

std::string declared_shape(const Port& port) { return port.shape ? runtime::describe_shape(*port.shape) : "any shape"; }

std::vector<Port> with_shapes(std::vector<Port> inputs, const Shapes& shapes) {
  try {
    for (const auto& [name, shape] : shapes) runtime::check_shape(runtime::input_named(inputs, name), shape);
  } catch (const Error& error) {
    fail(ErrorKind::Usage, "cannot use --shape: {}", error.what());
  }
  std::map<std::string, std::int64_t> named_sizes;
  for (Port& port : inputs) {
    const auto given = shapes.find(port.name);
    if (given == shapes.end()) continue;
    if (!port.shape) port.shape.emplace(given->second.size());
    for (std::size_t axis = 0; PortDim & dim : *port.shape) {
      dim.size = given->second[axis++];
      if (!dim.name.empty()) named_sizes.emplace(dim.name, dim.size);
    }
  }
  for (Port& port : inputs) {
    if (!port.shape) continue;
    for (PortDim& dim : *port.shape) {
      if (dim.size < 0 && named_sizes.contains(dim.name)) dim.size = named_sizes.at(dim.name);
    }
  }
  return inputs;
}

std::vector<Port> with_tuned_shapes(std::vector<Port> inputs, Shapes tuned) {
  for (auto& [name, shape] : tuned) {
    const Port& port = runtime::input_named(inputs, name);
    if (!port.shape) continue;
    shape.resize(port.shape->size(), 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if ((*port.shape)[axis].size >= 0) shape[axis] = (*port.shape)[axis].size;
    }
  }
  return with_shapes(std::move(inputs), tuned);
}

Shapes fixed_shapes(const std::vector<Port>& inputs) {
  Shapes shapes;
  for (const Port& port : inputs) {
    if (!port.shape || port.is_sequence || std::ranges::count(*port.shape, -1, &PortDim::size) > 0) continue;
    std::ranges::transform(*port.shape, std::back_inserter(shapes[port.name]), &PortDim::size);
  }
  return shapes;
}

Dims shape_for_count(const Port& port, std::int64_t count) {
  Dims shape;
  if (port.shape) std::ranges::transform(*port.shape, std::back_inserter(shape), &PortDim::size);
  if (!port.shape || std::ranges::count(shape, -1) > 1) {
    fail(ErrorKind::Input, "the file has no shape and input '{0}' takes {1}; add --shape {0}:SIZES", port.name,
         declared_shape(port));
  }
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = count / std::max<std::int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != count) {
    fail(ErrorKind::Input, "{} elements of {} do not fill input '{}', which takes {}", count, name_of(port.dtype),
         port.name, declared_shape(port));
  }
  return shape;
}

}  // namespace smelt::tools

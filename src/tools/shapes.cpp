#include "tools/shapes.hpp"

#include <algorithm>
#include <charconv>

#include "base/fail.hpp"
#include "tools/text.hpp"

namespace smelt::tools {
namespace {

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

bool takes(const Port& port, const Dims& shape) {
  return !port.shape || std::ranges::equal(*port.shape, shape, [](const PortDim& declared, std::int64_t size) {
    return declared.size < 0 || declared.size == size;
  });
}

std::string_view remedy(const Port& port, const Dims& shape) {
  if (shape.size() == 4 && takes(port, {shape[0], shape[3], shape[1], shape[2]})) {
    return "; that looks like NHWC where the model takes NCHW, so transpose it by (0, 3, 1, 2)";
  }
  if (shape.size() == 4 && takes(port, {shape[0], shape[2], shape[3], shape[1]})) {
    return "; that looks like NCHW where the model takes NHWC, so transpose it by (0, 2, 3, 1)";
  }
  Dims batched{1};
  for (const std::int64_t size : shape) batched.push_back(size);
  return takes(port, batched) ? "; add a batch dimension of 1 in front" : "";
}

}  // namespace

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

std::string declared_shape(const Port& port) {
  if (!port.shape) return "any shape";
  std::vector<std::string> sizes;
  for (const PortDim& dim : *port.shape) {
    sizes.push_back(dim.size >= 0 ? std::to_string(dim.size) : "[" + (dim.name.empty() ? "?" : dim.name) + "]");
  }
  return sizes.empty() ? "scalar" : join(sizes, "x");
}

const Port& input_named(const std::vector<Port>& inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &Port::name);
  if (found != inputs.end()) return *found;
  std::vector<std::string> names;
  for (const Port& port : inputs) {
    if (!port.has_default) names.push_back("'" + port.name + "'");
  }
  fail(ErrorKind::Input, "the model has no input '{}'; it takes {}", name, names.empty() ? "none" : join(names, ", "));
}

void check_shape(const Port& port, const Dims& shape) {
  if (takes(port, shape)) return;
  fail(ErrorKind::Input, "input '{}' takes {}, not {}{}", port.name, declared_shape(port), to_string(shape),
       remedy(port, shape));
}

std::vector<Port> with_shapes(std::vector<Port> inputs, const Shapes& shapes) {
  for (const auto& [name, shape] : shapes) check_shape(input_named(inputs, name), shape);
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

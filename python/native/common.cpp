#include "common.hpp"

namespace smelt::python {

nb::object to_text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

bool from_text(nb::handle text, std::string& bytes) {
  nb::object encoded = nb::borrow(text);
  if (nb::isinstance<nb::str>(text)) {
    encoded = nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  }
  if (!encoded.is_valid() || !nb::isinstance<nb::bytes>(encoded)) {
    PyErr_Clear();
    return false;
  }
  const auto view = nb::borrow<nb::bytes>(encoded);
  bytes.assign(view.c_str(), view.size());
  return true;
}

std::string text_of(nb::handle text) {
  std::string bytes;
  if (!from_text(text, bytes))
    throw Error(ErrorKind::Usage, std::string("expected a string, not ") + nb::repr(text).c_str());
  return bytes;
}

nb::dict to_python(const Port& port) {
  nb::dict result;
  result["name"] = to_text(port.name);
  result["dtype"] = to_text(name_of(port.dtype));
  result["shape"] = nb::none();
  if (port.shape) {
    nb::list shape;
    for (const PortDim& dim : *port.shape) {
      if (dim.size >= 0) {
        shape.append(dim.size);
      } else {
        shape.append(dim.name.empty() ? nb::none() : to_text(dim.name));
      }
    }
    result["shape"] = nb::tuple(shape);
  }
  result["is_sequence"] = port.is_sequence;
  result["is_optional"] = port.is_optional;
  result["has_default"] = port.has_default;
  return result;
}

nb::dict to_python(const Metadata& metadata) {
  nb::dict opsets;
  for (const auto& [domain, number] : metadata.opsets) opsets[to_text(domain)] = number;
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[to_text(key)] = to_text(value);
  nb::dict result;
  result["producer_name"] = to_text(metadata.producer_name);
  result["producer_version"] = to_text(metadata.producer_version);
  result["graph_name"] = to_text(metadata.graph_name);
  result["domain"] = to_text(metadata.domain);
  result["description"] = to_text(metadata.description);
  result["model_version"] = metadata.model_version;
  result["opsets"] = opsets;
  result["properties"] = properties;
  return result;
}

nb::dict to_python(const KernelInfo& kernel) {
  nb::dict result;
  result["name"] = to_text(kernel.name);
  result["place"] = to_text(kernel.place);
  result["detail"] = to_text(kernel.detail);
  result["nodes"] = nb::tuple(to_python(kernel.nodes));
  result["precision"] = to_text(kernel.precision);
  return result;
}

nb::dict to_python(const KernelTime& time) {
  nb::dict result = to_python(time.kernel);
  result["milliseconds"] = time.milliseconds;
  return result;
}

nb::dict to_python(const Description& description) {
  nb::dict result;
  result["target"] = to_text(description.target);
  result["family"] = to_text(description.family);
  result["weight_bytes"] = description.weight_bytes;
  result["arena_bytes"] = description.arena_bytes;
  result["live_bytes"] = description.live_bytes;
  result["workspace_bytes"] = description.workspace_bytes;
  result["notes"] = nb::tuple(to_python(description.notes));
  result["kernels_compiled"] = description.kernels_compiled;
  result["from_cache"] = description.from_cache;
  result["kernels"] = to_python(description.kernels);
  nb::list stored;
  for (const StoredTarget& target : description.stored_targets) {
    stored.append(nb::make_tuple(to_text(target.name), to_text(target.oldest_driver)));
  }
  result["stored_targets"] = stored;
  return result;
}

}  // namespace smelt::python

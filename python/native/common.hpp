#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "smelt/engine.hpp"

namespace smelt::python {

namespace nb = nanobind;

/// Bytes that are not UTF-8 become surrogates, and come back unchanged through `from_text`.
nb::object to_text(std::string_view bytes);
/// Takes str or bytes. Returns false for anything else.
bool from_text(nb::handle text, std::string& bytes);
/// Throws for anything else.
std::string text_of(nb::handle text);

inline nb::object to_python(const std::string& text) { return to_text(text); }

// Plain dictionaries, from which the Python side makes its data classes.
nb::dict to_python(const Port& port);
nb::dict to_python(const Metadata& metadata);
nb::dict to_python(const KernelInfo& kernel);
nb::dict to_python(const KernelTime& time);
nb::dict to_python(const Description& description);

template <class Item>
nb::list to_python(const std::vector<Item>& items) {
  nb::list list;
  for (const Item& item : items) list.append(to_python(item));
  return list;
}

}  // namespace smelt::python

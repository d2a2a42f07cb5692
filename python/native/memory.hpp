#pragma once

#include "common.hpp"

namespace smelt::python {

/// Defines `Memory`, and the functions that make and copy it.
void define_memory(nb::module_& module);

}  // namespace smelt::python

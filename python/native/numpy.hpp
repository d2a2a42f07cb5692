#pragma once

#include <optional>

#include "common.hpp"

namespace smelt::python {

/// Lends a host tensor's bytes to NumPy, or a GPU tensor to DLPack.
struct Memory {
  Tensor tensor;
};

/// The slots that give `Memory` the buffer protocol.
PyType_Slot* memory_slots();

bool is_array(nb::handle object);
/// Borrows a NumPy array's memory, or copies its strings. Nothing if it is not dense, or of a type that Smelt lacks.
std::optional<Tensor> view_array(nb::handle array);
/// The array shares a numeric tensor's memory.
nb::object make_array(Tensor tensor);

}  // namespace smelt::python

#include "memory.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "dlpack.hpp"
#include "numpy.hpp"
#include "smelt/memory.hpp"

namespace smelt::python {
namespace {

/// Python names a GPU by its index, and the host by None.
Device device_of(std::optional<int> gpu) { return gpu ? Device{Device::Kind::Cuda, *gpu} : Device{}; }

DType numeric_type(int number) {
  const std::optional<DType> dtype = dtype_numbered(number);
  if (!dtype || dtype == DType::String) throw Error(ErrorKind::Usage, "raw memory holds only numbers");
  return *dtype;
}

/// Shares the memory of an array or a capsule, and keeps that alive.
std::optional<Memory> view(nb::handle source) {
  std::optional<Tensor> tensor = is_array(source) ? view_array(source) : view_capsule(source);
  if (!tensor) return std::nullopt;
  if (tensor->dtype() == DType::String) return Memory{std::move(*tensor)};  // Strings are copies.
  source.inc_ref();
  const std::shared_ptr<void> memory(tensor->data(), [source](void*) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire acquire;
    source.dec_ref();
  });
  return Memory{Tensor(tensor->dtype(), tensor->shape(), memory, tensor->device())};
}

Memory borrow(std::uintptr_t address, int dtype, Dims shape, std::optional<int> gpu) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python passes an address as a number
  return {Tensor::borrow(numeric_type(dtype), std::move(shape), reinterpret_cast<void*>(address), device_of(gpu))};
}

/// Of memory on the host.
std::vector<std::uint64_t> checksums(const std::vector<Memory>& blocks) {
  std::vector<std::uint64_t> sums;
  sums.reserve(blocks.size());
  for (const Memory& block : blocks) sums.push_back(XXH3_64bits(block.tensor.data(), block.tensor.byte_count()));
  return sums;
}

}  // namespace

void define_memory(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Memory>(module, "Memory", nb::type_slots(memory_slots()))
      .def("shape", [](const Memory& self) { return self.tensor.shape(); })
      .def("dtype", [](const Memory& self) { return to_text(name_of(self.tensor.dtype())); })
      .def("device", [](const Memory& self) { return dlpack_device(self.tensor.device()); })
      .def("address", [](const Memory& self) { return reinterpret_cast<std::uintptr_t>(self.tensor.data()); })
      .def("capsule", [](const Memory& self, bool versioned) { return make_capsule(self.tensor, versioned); });
  module.def("can_read", [](nb::handle capsule) { return view_capsule(capsule).has_value(); });
  module.def("has_exchange", [](nb::handle tensor) { return Exchange::of(tensor).has_value(); });
  module.def("view", view);
  module.def("borrow", borrow, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("allocate", [](int dtype, Dims shape, int gpu) {
    return Memory{allocate(numeric_type(dtype), std::move(shape), device_of(gpu))};
  });
  module.def("copy", [](const Memory& to, const Memory& from) { copy(to.tensor, from.tensor); }, WithoutGil());
  module.def("checksums", checksums, WithoutGil());
  module.def("synchronize", [](int gpu) { synchronize(device_of(gpu)); }, WithoutGil());
  module.def("gpu_count", gpu_count);
}

}  // namespace smelt::python

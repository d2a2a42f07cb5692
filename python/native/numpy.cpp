#include "numpy.hpp"

namespace smelt::python {
namespace {

/// Looked up once, and kept until the process ends.
struct Numpy {
  nb::handle array_type;
  nb::handle dtypes;   // by ONNX's number
  nb::handle numbers;  // by dtype
};

const Numpy& numpy() {
  static const Numpy kNumpy = [] {
    const nb::module_ types = nb::module_::import_("smelt._dtypes");
    const auto keep = [](nb::object object) { return object.release(); };
    return Numpy{keep(nb::module_::import_("numpy").attr("ndarray")), keep(types.attr("BY_NUMBER")),
                 keep(types.attr("NUMBERS"))};
  }();
  return kNumpy;
}

std::optional<Tensor> copy_strings(const Dims& shape, PyObject* const* objects) {
  Tensor tensor(DType::String, shape);
  for (std::string& element : tensor.elements<std::string>()) {
    if (*objects == nullptr || !from_text(*objects++, element)) return std::nullopt;
  }
  return tensor;
}

int lend_memory(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = nb::inst_ptr<Memory>(self)->tensor;
  if (!tensor.device().is_cpu()) {
    PyErr_SetString(PyExc_BufferError, "the tensor is on a GPU");
    return -1;
  }
  return PyBuffer_FillInfo(buffer, self, tensor.data(), static_cast<Py_ssize_t>(tensor.byte_count()), 0, flags);
}

}  // namespace

PyType_Slot* memory_slots() {
  numpy();  // Imports may release the GIL, so they must not happen under the guard of a static in a threaded run.
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(lend_memory)}, {}};  // NOLINT(*-c-arrays)
  return slots;
}

bool is_array(nb::handle object) {
  return PyType_IsSubtype(Py_TYPE(object.ptr()), reinterpret_cast<PyTypeObject*>(numpy().array_type.ptr())) != 0;
}

std::optional<Tensor> view_array(nb::handle array) {
  const nb::object type = array.attr("dtype");
  const nb::object number = nb::steal(PyObject_GetItem(numpy().numbers.ptr(), type.ptr()));
  Py_buffer buffer;
  // Asking for no format lets the types of ml_dtypes through.
  if (!number.is_valid() || PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  Dims shape(buffer.shape, buffer.shape + buffer.ndim);
  void* data = buffer.buf;
  PyBuffer_Release(&buffer);
  const auto dtype = static_cast<DType>(nb::cast<int>(number));
  if (dtype == DType::String) return copy_strings(shape, static_cast<PyObject* const*>(data));
  return Tensor::borrow(dtype, std::move(shape), data);
}

nb::object make_array(Tensor tensor) {
  const nb::object dtype = numpy().dtypes[nb::int_(static_cast<int>(tensor.dtype()))];
  nb::list shape;
  for (const std::int64_t size : tensor.shape()) shape.append(size);
  if (tensor.dtype() != DType::String) return numpy().array_type(shape, dtype, Memory{std::move(tensor)});
  const nb::object flat = numpy().array_type(tensor.element_count(), dtype);
  std::int64_t position = 0;
  for (const std::string& element : tensor.elements<const std::string>()) flat[nb::int_(position++)] = to_text(element);
  return flat.attr("reshape")(shape);
}

}  // namespace smelt::python

#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

namespace smelt::python {
namespace {

using Code = nb::dlpack::dtype_code;
using View = nb::dlpack::dltensor;

// The layouts that DLPack's ABI fixes, and that nanobind does not publish.
struct Legacy {
  static constexpr const char* kCapsuleName = "dltensor";
  View view;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  View view;
};

constexpr std::array<std::pair<DType, Code>, 18> kCodes = {{
    {DType::F32, Code::Float},
    {DType::F16, Code::Float},
    {DType::F64, Code::Float},
    {DType::I64, Code::Int},
    {DType::I32, Code::Int},
    {DType::I16, Code::Int},
    {DType::I8, Code::Int},
    {DType::U64, Code::UInt},
    {DType::U32, Code::UInt},
    {DType::U16, Code::UInt},
    {DType::U8, Code::UInt},
    {DType::Bool, Code::Bool},
    {DType::BF16, Code::Bfloat},
    {DType::F8E4M3FN, Code::Float8_E4M3FN},
    {DType::F8E4M3FNUZ, Code::Float8_E4M3FNUZ},
    {DType::F8E5M2, Code::Float8_E5M2},
    {DType::F8E5M2FNUZ, Code::Float8_E5M2FNUZ},
    {DType::F8E8M0, Code::Float8_E8M0FNU},
}};

nb::dlpack::dtype encode(const std::pair<DType, Code>& entry) {
  return {static_cast<std::uint8_t>(entry.second), static_cast<std::uint8_t>(bits_of(entry.first)), 1};
}

View view_of(void* data, DType dtype, Dims& shape, Dims& strides, Device device) {
  const auto* entry = std::ranges::find(kCodes, dtype, &std::pair<DType, Code>::first);
  if (entry == kCodes.end()) {
    throw Error(ErrorKind::Unsupported, "DLPack cannot hold an output of " + std::string(name_of(dtype)) +
                                            " one to a byte: feed NumPy arrays to get it");
  }
  strides.assign(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  const auto [type, index] = dlpack_device(device);
  return {data, {type, index}, static_cast<std::int32_t>(shape.size()), encode(*entry), shape.data(), strides.data()};
}

bool is_dense(const View& view) {
  if (view.strides == nullptr || std::count(view.shape, view.shape + view.ndim, 0) > 0) return true;
  std::int64_t expected = 1;
  for (std::int32_t axis = view.ndim; axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

std::optional<Tensor> borrow(const View& view) {
  const auto* entry = std::ranges::find(kCodes, view.dtype, encode);
  const int type = view.device.device_type;
  const bool on_gpu = type == nb::device::cuda::value || type == nb::device::cuda_managed::value;
  const bool on_host = type == nb::device::cpu::value || type == nb::device::cuda_host::value;
  if (entry == kCodes.end() || !(on_gpu || on_host) || !is_dense(view)) return std::nullopt;
  // A tensor that wraps others, or stands for zeros, has no memory of its own.
  if (view.data == nullptr && std::count(view.shape, view.shape + view.ndim, 0) == 0) return std::nullopt;
  return Tensor::borrow(entry->first, Dims(view.shape, view.shape + view.ndim),
                        static_cast<std::byte*>(view.data) + view.byte_offset,
                        on_gpu ? Device{Device::Kind::Cuda, view.device.device_id} : Device{});
}

/// PyTorch negates some views by a flag, which DLPack does not carry.
bool is_negated(nb::handle object) {
  static const nb::handle kMethod = PyUnicode_InternFromString("is_neg");
  const nb::object answer = nb::steal(PyObject_CallMethodNoArgs(object.ptr(), kMethod.ptr()));
  if (!answer.is_valid()) PyErr_Clear();
  return answer.ptr() == Py_True;
}

/// The result owns `tensor` until its deleter is called.
template <class Managed>
Managed* manage(const Tensor& tensor) {
  struct Holder {
    Managed managed;
    std::shared_ptr<void> storage;
    Dims shape;
    Dims strides;
  };
  auto holder = std::make_unique<Holder>(Holder{{}, tensor.storage(), tensor.shape(), {}});
  holder->managed.view = view_of(tensor.data(), tensor.dtype(), holder->shape, holder->strides, tensor.device());
  holder->managed.context = holder.get();
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->context); };
  return &holder.release()->managed;
}

/// Null for any other object, and once a consumer has taken the capsule.
template <class Managed>
Managed* content_of(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kCapsuleName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kCapsuleName));
}

template <class Managed>
nb::object capsule_of(const Tensor& tensor) {
  PyObject* capsule = PyCapsule_New(manage<Managed>(tensor), Managed::kCapsuleName, [](PyObject* self) {
    if (auto* managed = content_of<Managed>(self)) managed->deleter(managed);
  });
  if (capsule == nullptr) throw nb::python_error();
  return nb::steal(capsule);
}

}  // namespace

struct ExchangeTable {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  int (*allocate)(View* prototype, Versioned** result, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  int (*share)(void* object, Versioned** result);
  int (*wrap)(Versioned* tensor, void** object);
  int (*view)(void* object, View* result);  // may be null
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

std::optional<Exchange> Exchange::of(nb::handle object) {
  static const nb::handle kAttribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), kAttribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return std::nullopt;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return table->major == 1 && table->view != nullptr ? std::optional(Exchange(table)) : std::nullopt;
}

std::optional<Tensor> Exchange::view(nb::handle object) const {
  if (is_negated(object)) return std::nullopt;
  View result;
  if (table_->view(object.ptr(), &result) == 0) return borrow(result);
  PyErr_Clear();
  return std::nullopt;
}

nb::object Exchange::wrap(const Tensor& tensor) const {
  void* object = nullptr;
  if (table_->wrap(manage<Versioned>(tensor), &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

void* Exchange::current_stream(Device device) const {
  const auto [type, index] = dlpack_device(device);
  void* stream = nullptr;
  if (table_->current_stream(type, index, &stream) != 0) throw nb::python_error();
  return stream;
}

std::shared_ptr<void> Exchange::allocate(std::size_t bytes, Device device) const {
  Dims shape{static_cast<std::int64_t>(bytes)};
  Dims strides;
  View prototype = view_of(nullptr, DType::U8, shape, strides, device);
  Versioned* managed = nullptr;
  std::string cause;
  const auto report = [](void* text, const char*, const char* message) { *static_cast<std::string*>(text) = message; };
  if (table_->allocate(&prototype, &managed, &cause, report) != 0) {
    throw Error(ErrorKind::Memory, "cannot allocate an output of " + std::to_string(bytes) + " bytes: " + cause);
  }
  return {static_cast<std::byte*>(managed->view.data) + managed->view.byte_offset,
          [managed](void*) { managed->deleter(managed); }};
}

std::optional<Tensor> view_capsule(nb::handle capsule) {
  if (const auto* managed = content_of<Legacy>(capsule.ptr())) return borrow(managed->view);
  const auto* managed = content_of<Versioned>(capsule.ptr());
  return managed != nullptr && managed->major == 1 ? borrow(managed->view) : std::nullopt;
}

nb::object make_capsule(const Tensor& tensor, bool versioned) {
  return versioned ? capsule_of<Versioned>(tensor) : capsule_of<Legacy>(tensor);
}

std::pair<int, int> dlpack_device(Device device) {
  return {device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, device.index};
}

}  // namespace smelt::python

#include "onnx/tensor_reader.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "base/fail.hpp"
#include "base/mapped_pages.hpp"
#include "base/text.hpp"
#include "onnx/limits.hpp"
#include "onnx/tensors.hpp"

namespace smelt::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores numbers with the low byte first");

struct Fields {
  std::string name;
  Dims dims;
  std::int64_t data_type = 0;
  std::optional<std::span<const std::byte>> raw;
  std::string floats;
  Dims integers;
  std::vector<std::string> strings;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

Fields read_fields(wire::Message message) {
  Fields fields;
  while (message.next()) {
    switch (message.tag()) {
      case 1: wire::append_integers(message, fields.dims); break;
      case 2: fields.data_type = wire::integer(message); break;
      case 4: wire::append_fixed(message, wire::Type::fixed32, fields.floats); break;
      case 5:
      case 7:
      case 11: wire::append_integers(message, fields.integers); break;
      case 6: fields.strings.push_back(wire::text(message)); break;
      case 8: fields.name = wire::text(message); break;
      case 9: {
        const auto view = wire::bytes(message);
        fields.raw = std::as_bytes(std::span(view.data(), view.size()));
        break;
      }
      case 10: wire::append_fixed(message, wire::Type::fixed64, fields.floats); break;
      case 13: fields.external.insert(wire::entry(wire::message(message))); break;
      case 14: fields.is_external = wire::integer(message) == 1; break;
      default: message.skip();
    }
  }
  return fields;
}

std::size_t stored_bytes(DType dtype, const Dims& dims) {
  return (static_cast<std::size_t>(element_count(dims)) * static_cast<std::size_t>(bits_of(dtype)) + 7) / 8;
}

Tensor unpack(DType dtype, const Dims& dims, std::span<const std::byte> bytes) {
  Tensor tensor(dtype, dims);
  const auto bits = static_cast<std::size_t>(bits_of(dtype));
  std::size_t bit = 0;
  for (std::byte& element : tensor.elements<std::byte>()) {
    element = (bytes[bit / 8] >> (bit % 8)) & static_cast<std::byte>((1U << bits) - 1);
    bit += bits;
  }
  return tensor;
}

Tensor from_bytes(DType dtype, const Dims& dims, const SharedBytes& source) {
  const auto& [owner, bytes] = source;
  if (bytes.size() != stored_bytes(dtype, dims)) {
    fail(ErrorKind::Model, "it holds {} bytes, but {} {} needs {}", bytes.size(), name_of(dtype), to_string(dims),
         stored_bytes(dtype, dims));
  }
  if (bits_of(dtype) < 8) return unpack(dtype, dims, bytes);
  if (bytes.empty()) return {dtype, dims};
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): constants are never written to.
  const Tensor view(dtype, dims, std::shared_ptr<void>(owner, const_cast<std::byte*>(bytes.data())));
  const bool aligned = std::bit_cast<std::uintptr_t>(bytes.data()) % size_of(dtype) == 0;
  if (owner != nullptr && aligned && dtype != DType::Bool) return view;
  Tensor copy = view.clone();
  drop_mapped_pages(bytes);
  if (dtype == DType::Bool) {
    for (std::uint8_t& element : copy.elements<std::uint8_t>()) element = element != 0 ? 1 : 0;
  }
  return copy;
}

Tensor from_strings(const Fields& fields) {
  if (std::ssize(fields.strings) != element_count(fields.dims)) {
    fail(ErrorKind::Model, "it holds {} strings, but its shape is {}", fields.strings.size(), to_string(fields.dims));
  }
  Tensor tensor(DType::String, fields.dims);
  std::ranges::copy(fields.strings, tensor.elements<std::string>().begin());
  return tensor;
}

// Each integer holds an element's bits, or one byte of packed elements.
Tensor from_lists(DType dtype, const Fields& fields) {
  std::string bytes = fields.floats;
  for (const std::int64_t value : fields.integers) {
    for (std::size_t i = 0; i < size_of(dtype); ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return from_bytes(dtype, fields.dims, {nullptr, std::as_bytes(std::span(bytes))});
}

Tensor densify(const Tensor& values, const Tensor& indices, const Dims& dims) {
  const std::int64_t count = values.element_count();
  const bool is_flat = indices.shape().size() == 1;
  const Dims extents = is_flat ? Dims{element_count(dims)} : dims;
  if (values.dtype() == DType::String) fail(ErrorKind::Unsupported, "sparse strings are not supported");
  if (!is_integer(indices.dtype()) || indices.element_count() != count * std::ssize(extents)) {
    fail(ErrorKind::Model, "its indices, of shape {}, do not fit its {} values", to_string(indices.shape()), count);
  }
  check_rank(dims.size());
  if (const std::size_t bytes = stored_bytes(values.dtype(), dims); bytes > kMostDensifiedBytes) {
    fail(ErrorKind::Unsupported, "it is sparse, and would take {} when dense, over the limit of {}",
         format_bytes(bytes), format_bytes(kMostDensifiedBytes));
  }
  Tensor dense(values.dtype(), dims);
  std::memset(dense.data(), 0, dense.byte_count());
  const std::size_t size = size_of(values.dtype());
  const Dims coords = integers_of(indices);
  auto coord = coords.begin();
  for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*coord < 0 || *coord >= extent) fail(ErrorKind::Model, "its index {} is outside {}", *coord, to_string(dims));
      position = position * extent + *coord++;
    }
    std::memcpy(static_cast<std::byte*>(dense.data()) + static_cast<std::size_t>(position) * size,
                static_cast<const std::byte*>(values.data()) + i * size, size);
  }
  return dense;
}

[[noreturn]] void fail_in_tensor(const std::string& name, const Error& error) {
  fail(error.kind() == ErrorKind::Input ? ErrorKind::Model : error.kind(), "tensor '{}': {}", name, error.what());
}

}  // namespace

TensorReader::Named TensorReader::read(wire::Message message) {
  const Fields fields = read_fields(message);
  if (locations_ != nullptr) {
    if (fields.is_external && fields.external.contains("location")) locations_->insert(fields.external.at("location"));
    return {};
  }
  try {
    const DType dtype = supported_dtype(fields.data_type);
    check_rank(fields.dims.size());
    if (dtype == DType::String) return {fields.name, from_strings(fields)};
    if (fields.is_external) {
      const SharedBytes bytes = external_.read(fields.external, stored_bytes(dtype, fields.dims));
      return {fields.name, from_bytes(dtype, fields.dims, bytes)};
    }
    return {fields.name,
            fields.raw ? from_bytes(dtype, fields.dims, {owner_, *fields.raw}) : from_lists(dtype, fields)};
  } catch (const Error& error) {
    fail_in_tensor(fields.name, error);
  }
}

TensorReader::Named TensorReader::read_sparse(wire::Message message) {
  Named values;
  Tensor indices(DType::I64, {0});
  Dims dims;
  while (message.next()) {
    switch (message.tag()) {
      case 1: values = read(wire::message(message)); break;
      case 2: indices = read(wire::message(message)).second; break;
      case 3: wire::append_integers(message, dims); break;
      default: message.skip();
    }
  }
  if (locations_ != nullptr) return {};
  try {
    return {values.first, densify(values.second, indices, dims)};
  } catch (const Error& error) {
    fail_in_tensor(values.first, error);
  }
}

}  // namespace smelt::onnx

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "smelt/dtype.hpp"

namespace smelt {

using Dims = std::vector<std::int64_t>;

/// Where memory lives.
struct Device {
  enum class Kind : std::uint8_t { Cpu, Cuda };
  Kind kind = Kind::Cpu;
  int index = 0;

  bool is_cpu() const { return kind == Kind::Cpu; }
  bool operator==(const Device&) const = default;
};

/// A dense row-major array. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates on the host, aligned to 64 bytes. Numbers are left uninitialised.
  Tensor(DType dtype, Dims shape);
  /// Wraps memory that `data` keeps alive.
  Tensor(DType dtype, Dims shape, std::shared_ptr<void> data, Device device = {});
  /// Wraps memory that the caller keeps alive.
  static Tensor borrow(DType dtype, Dims shape, void* data, Device device = {});

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  Device device() const { return device_; }
  std::int64_t element_count() const;
  std::size_t byte_count() const { return static_cast<std::size_t>(element_count()) * size_of(dtype_); }
  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& storage() const { return data_; }

  /// The elements of a host tensor; `T` must have the element type's size.
  template <class T>
  std::span<T> elements() const {
    return {static_cast<T*>(data()), static_cast<std::size_t>(element_count())};
  }

  /// The same elements under another shape.
  Tensor reshaped(Dims shape) const;
  /// A host tensor's elements in new memory.
  Tensor clone() const;

 private:
  DType dtype_ = DType::F32;
  Dims shape_{0};
  std::shared_ptr<void> data_;
  Device device_;
};

using Sequence = std::vector<Tensor>;
/// An input or output of a model. `std::monostate` is an empty optional.
using Value = std::variant<std::monostate, Tensor, Sequence>;

/// The product of `shape`. Throws if a dimension is negative or the product overflows.
std::int64_t element_count(const Dims& shape);
/// Such as "1x3x224x224", or "scalar".
std::string to_string(const Dims& shape);
/// "cpu" or "cuda:N".
std::string to_string(Device device);

}  // namespace smelt

#pragma once

#include <optional>

#include "common.hpp"

namespace smelt::python {

struct ExchangeTable;

/// A framework's C functions for DLPack (1.2 and later), which skip Python's protocol and its cost.
class Exchange {
 public:
  /// Nothing if the object's type offers none.
  static std::optional<Exchange> of(nb::handle object);

  /// Borrows the object's memory. Nothing if it is not dense, or of a type or device that Smelt lacks.
  std::optional<Tensor> view(nb::handle object) const;
  nb::object wrap(const Tensor& tensor) const;
  void* current_stream(Device device) const;
  /// From the framework's allocator, so it is ordered as the framework's tensors are. It needs no GIL.
  std::shared_ptr<void> allocate(std::size_t bytes, Device device) const;

 private:
  explicit Exchange(const ExchangeTable* table) : table_(table) {}

  const ExchangeTable* table_;
};

/// Borrows the memory of a DLPack capsule, as `Exchange::view` does. The capsule stays its owner.
std::optional<Tensor> view_capsule(nb::handle capsule);
nb::object make_capsule(const Tensor& tensor, bool versioned);
/// DLPack's type and index.
std::pair<int, int> dlpack_device(Device device);

}  // namespace smelt::python

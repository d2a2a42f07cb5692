#pragma once

#include "backends/backend.hpp"

namespace smelt::runtime {

/// Whether kernels can use memory at `data`.
bool is_aligned(const void* data);

/// Moves tensors between the host and one session's device, in the session's order.
class Transfers {
 public:
  /// What it allocates on the device counts against `budget`, if there is one.
  Transfers(backends::Session& session, Device device, MemoryBudget* budget = nullptr)
      : session_(&session), device_(device), budget_(budget) {}

  Device device() const { return device_; }
  /// The engine's device, or the host for what only the host can hold.
  Device home_of(DType dtype) const { return dtype == DType::String ? Device{} : device_; }

  Tensor allocate(DType dtype, Dims shape, Device place) const;
  /// Writes all of `from` into `to`, from its element `first` on.
  void write(const Tensor& to, std::size_t first, const Tensor& from) const;
  Tensor copy(const Tensor& tensor, Device place) const;
  /// The value itself, where it is on the host and aligned already.
  Value to_host(Value value) const;

 private:
  backends::Session* session_;
  Device device_;
  MemoryBudget* budget_;
};

}  // namespace smelt::runtime

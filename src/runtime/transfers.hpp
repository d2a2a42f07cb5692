#pragma once

#include "backends/backend.hpp"
#include "smelt/engine.hpp"

namespace smelt::runtime {

/// Whether kernels can use memory at `data`.
bool is_aligned(const void* data);

/// Whether a run ends before its call returns.
inline bool waits(const RunOptions& options) { return options.waits || !options.outputs_on_device; }

/// Moves tensors between the host and one session's device, in the session's order.
class Transfers {
 public:
  /// What it allocates on the device counts against `budget`, if there is one.
  Transfers(backends::Session& session, Device device, MemoryBudget* budget = nullptr);

  Device device() const { return device_; }
  /// The engine's device, or the host for what only the host can hold.
  Device home_of(DType dtype) const { return dtype == DType::String ? Device{} : device_; }

  /// Kernels may only use the caller's host memory in a run that waits for them before it returns.
  void start_run(const RunOptions& options) {
    run_waits_ = waits(options);
    run_maps_ = mapped_ != nullptr && !options.outputs_on_device;
  }
  /// In a run that waits, does so now. One that overflowed is repeated, so its feeds must be intact until this returns.
  void settle() const {
    if (run_waits_) session_->synchronize();
  }
  /// Whether this run's kernels use host memory in place, where it is mapped.
  bool maps() const { return run_maps_; }
  /// Whether kernels can use the tensor where it lies.
  bool reaches(const Tensor& tensor) const;
  /// On the device, in memory that the host can read as well once the run has ended. Only if `maps`.
  Tensor allocate_mapped(DType dtype, Dims shape) const;
  void release_memory() const;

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
  std::shared_ptr<backends::MappedMemory> mapped_;  ///< Null unless the GPU shares the host's memory.
  bool run_waits_ = false;
  bool run_maps_ = false;
};

}  // namespace smelt::runtime

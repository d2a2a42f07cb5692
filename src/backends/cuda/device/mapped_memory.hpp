#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "smelt/tensor.hpp"

namespace smelt::backends::cuda {

/// Host memory that a GPU's kernels use in place, where the two share their memory, as on a Jetson.
class MappedMemory : public std::enable_shared_from_this<MappedMemory> {
 public:
  /// Null unless the device is such a GPU. `SMELT_MAPPED_MEMORY`, as 1 or 0, overrules that for any GPU.
  static std::shared_ptr<MappedMemory> of(Device device);
  explicit MappedMemory(int device_index) : device_index_(device_index) {}

  /// Whether kernels reach host memory at this very address.
  bool holds(const void* data) const;
  /// No kernel may be using the memory when it is dropped, but for one that precedes its next use.
  std::shared_ptr<void> allocate(std::size_t bytes);
  /// Hands back what is not in use.
  void trim();

 private:
  int device_index_;
  std::mutex mutex_;                                         ///< Memory is dropped on any thread.
  std::multimap<std::size_t, std::shared_ptr<void>> spare_;  ///< By size. Mapping takes far longer than a run.
};

}  // namespace smelt::backends::cuda

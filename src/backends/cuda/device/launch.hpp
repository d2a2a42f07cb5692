#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/device/residents.hpp"

namespace smelt::backends::cuda {

/// Where a program's memory is for one run.
struct Places {
  const Residents* residents = nullptr;
  void* fault = nullptr;
  std::vector<void*> buffers{};  ///< By the schedule's buffer.

  void* resolve(const Address& address, const ir::Bindings& symbols) const;
};

/// A kernel with its sizes and addresses filled in.
class Launch {
 public:
  Launch(const Kernel& kernel, bool backwards, const ir::Bindings& symbols, const Places& places);

  const Kernel& kernel() const { return *kernel_; }
  bool is_empty() const { return blocks_ == 0; }
  /// Takes the new addresses of buffers that have moved. Returns whether any had.
  bool update(const ir::Bindings& symbols, const Places& places);
  /// Valid until the launch moves.
  CUDA_KERNEL_NODE_PARAMS parameters();

 private:
  const Kernel* kernel_;
  CUfunction function_ = nullptr;
  unsigned blocks_ = 0;
  std::vector<CUtensorMap> arguments_;  ///< The maps, and then the other arguments in slots of the same alignment.
  std::vector<void*> addresses_;        ///< Of the maps and the pointers.
  void* argument_list_ = nullptr;
};

}  // namespace smelt::backends::cuda

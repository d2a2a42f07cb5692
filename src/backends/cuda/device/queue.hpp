#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/cuda/device/handles.hpp"

namespace smelt::backends::cuda {

/// One order of work that may move between streams, and memory whose reuse follows that order.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(int device_index);

  CUstream stream() const { return current_; }
  /// Moves to a caller's stream, or back to its own, behind all its work so far.
  void move_to(std::optional<void*> stream);
  /// The memory is returned in the order of the stream that is current now, which must last until then.
  std::shared_ptr<void> allocate(std::size_t bytes, const char* purpose);
  /// Waits for the work so far, and hands the memory that is not in use back to the system.
  void trim();

 private:
  CUresult order(CUstream later, CUstream earlier) const;
  void release(void* memory, CUstream home);

  CUcontext context_;
  std::size_t device_bytes_;
  Owned<CUmemoryPool> pool_;
  Owned<CUstream> own_;
  Owned<CUevent> handover_;
  std::mutex mutex_;  ///< Memory is released from any thread.
  CUstream current_;
};

}  // namespace smelt::backends::cuda

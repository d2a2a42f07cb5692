#include "backends/cuda/device/queue.hpp"

#include <algorithm>

namespace smelt::backends::cuda {
namespace {

Owned<CUmemoryPool> make_pool(int device_index) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_index;
  CUmemoryPool pool = nullptr;
  check(driver().pool_create(&pool, &properties), "create a memory pool");
  Owned<CUmemoryPool> owner = own(pool, driver().pool_destroy);
  // Otherwise each synchronisation hands the memory back, and the next run waits to map it again.
  cuuint64_t keep_all = UINT64_MAX;
  check(driver().pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all), "set up a memory pool");
  return owner;
}

std::size_t memory_of(int device_index) {
  CUdevice device = 0;
  std::size_t bytes = 0;
  check(driver().device_get(&device, device_index), "find the GPU");
  check(driver().device_memory(&bytes, device), "describe the GPU");
  return bytes;
}

}  // namespace

Queue::Queue(int device_index)
    : context_(primary_context(device_index)),
      device_bytes_(memory_of(device_index)),
      pool_(make_pool(device_index)),
      own_(make_stream()),
      handover_(make_event(false)),
      current_(own_.get()) {}

CUresult Queue::order(CUstream later, CUstream earlier) const {
  if (later == earlier) return CUDA_SUCCESS;
  const CUresult result = driver().event_record(handover_.get(), earlier);
  return result != CUDA_SUCCESS ? result : driver().stream_wait(later, handover_.get(), 0);
}

void Queue::move_to(std::optional<void*> stream) {
  CUstream next = stream ? static_cast<CUstream>(*stream) : own_.get();
  if (next == current_) return;
  const ContextScope scope(context_);
  const std::scoped_lock lock(mutex_);
  check(order(next, current_), "order a run on the given stream");
  current_ = next;
}

std::shared_ptr<void> Queue::allocate(std::size_t bytes, const char* purpose) {
  // The pool would first gather all that the GPU has, from under its other users.
  if (bytes > device_bytes_) check_allocation(CUDA_ERROR_OUT_OF_MEMORY, bytes, purpose);
  const ContextScope scope(context_);
  CUdeviceptr address = 0;
  const auto attempt = [&] {
    return driver().pool_allocate(&address, std::max<std::size_t>(bytes, 1), pool_.get(), current_);
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    trim();
    result = attempt();
    if (result == CUDA_ERROR_OUT_OF_MEMORY) trim();  // The pool keeps what it had gathered for the request.
  }
  check_allocation(result, bytes, purpose);
  return {host_pointer(address),
          [queue = shared_from_this(), home = current_](void* memory) { queue->release(memory, home); }};
}

void Queue::trim() {
  const ContextScope scope(context_);
  // Memory is freed on the stream that it was allocated on, which is most often one of these.
  check(driver().stream_synchronize(current_), "finish a run");
  check(driver().stream_synchronize(own_.get()), "finish a run");
  check(driver().pool_trim(pool_.get(), 0), "hand memory back");
}

// Both the stream that the memory's owner knows and the one that the work has moved to may still be using it.
void Queue::release(void* memory, CUstream home) {
  const ContextScope scope(context_);
  const std::scoped_lock lock(mutex_);
  order(home, current_);
  driver().pool_free(device_address(memory), home);
}

}  // namespace smelt::backends::cuda

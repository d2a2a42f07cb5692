// The driver's calls about memory. New memory holds NaN, and ends at a page that may not be touched.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "calls.hpp"
#include "copies.hpp"

namespace simulator {
namespace {

struct Allocation {
  void* mapping = nullptr;
  std::size_t mapped_bytes = 0;
  std::size_t bytes = 0;
  CUmemorytype type{};
};

struct Heap {
  std::mutex mutex;
  std::map<const std::uint8_t*, Allocation, std::greater<>> allocations;
};

// Engines may be freed as the process ends, so it is never destroyed.
Heap& heap() {
  static auto* const kHeap = new Heap;
  return *kHeap;
}

template <CUmemorytype Type>
int allocate(std::uint8_t** memory, std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t padded = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  const std::size_t usable = (padded + page - 1) / page * page;
  void* mapping = mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED || mprotect(mapping, usable, PROT_READ | PROT_WRITE) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(mapping, 0xFF, usable);
  *memory = static_cast<std::uint8_t*>(mapping) + usable - padded;
  const std::scoped_lock lock(heap().mutex);
  heap().allocations[*memory] = {mapping, usable + page, bytes, Type};
  return 0;
}

int release(const std::uint8_t* memory) {
  const std::scoped_lock lock(heap().mutex);
  const auto entry = heap().allocations.extract(memory);
  return entry ? munmap(entry.mapped().mapping, entry.mapped().mapped_bytes) : CUDA_ERROR_INVALID_VALUE;
}

int describe_pointer(unsigned count, const CUpointer_attribute* questions, void** answers,
                     const std::uint8_t* pointer) {
  const std::scoped_lock lock(heap().mutex);
  const auto found = heap().allocations.lower_bound(pointer);
  const bool is_known = found != heap().allocations.end() && pointer < found->first + found->second.bytes;
  for (unsigned i = 0; i < count && is_known; ++i) {
    if (questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *static_cast<unsigned*>(answers[i]) = found->second.type;
    if (questions[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) *static_cast<const void**>(answers[i]) = pointer;
  }
  return 0;
}

int copy(void* to, const void* from, std::size_t bytes) {
  std::memmove(to, from, bytes);
  return 0;
}

int fill(void* to, unsigned char value, std::size_t bytes) {
  std::memset(to, value, bytes);
  return 0;
}

int encode(TensorMap* map, CUtensorMapDataType type, cuuint32_t rank, std::uint8_t* base, const cuuint64_t* sizes,
           const cuuint64_t* strides, const std::array<cuuint32_t, 5>& box, CUtensorMapSwizzle swizzle) {
  static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));
  const bool is_half = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const std::int64_t element = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : is_half ? 2 : 4;
  *map = {.base = base,
          .rank = rank,
          .swizzle_bytes = 16U << static_cast<unsigned>(swizzle),
          .rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
  bool is_valid = reinterpret_cast<std::uintptr_t>(base) % 16 == 0 && box[0] * element == map->swizzle_bytes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    map->sizes[axis] = static_cast<std::uint32_t>(sizes[axis]);
    map->strides[axis] = axis == 0 ? element : static_cast<std::int64_t>(strides[axis - 1]);
    map->box[axis] = static_cast<std::int16_t>(box[axis]);
    is_valid &= sizes[axis] > 0 && box[axis] > 0 && (axis == 0 || map->strides[axis] % 16 == 0);
  }
  return is_valid ? 0 : CUDA_ERROR_INVALID_VALUE;
}

int encode_tiled(TensorMap* map, CUtensorMapDataType type, cuuint32_t rank, std::uint8_t* base, const cuuint64_t* sizes,
                 const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* /*steps*/, int /*interleave*/,
                 CUtensorMapSwizzle swizzle) {
  if (*std::max_element(box, box + 4) > 256) return CUDA_ERROR_INVALID_VALUE;
  return encode(map, type, rank, base, sizes, strides, {box[0], box[1], box[2], box[3]}, swizzle);
}

int encode_im2col(TensorMap* map, CUtensorMapDataType type, cuuint32_t rank, std::uint8_t* base,
                  const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                  cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps, int /*interleave*/,
                  CUtensorMapSwizzle swizzle) {
  const int result = encode(map, type, rank, base, sizes, strides, {channels, pixels, 1, 1, 1}, swizzle);
  map->is_im2col = true;
  const int reach = rank == 5 ? 16 : 128;
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) {
    if (std::min(lower[axis], upper[axis]) < -reach || std::max(lower[axis], upper[axis]) >= reach ||
        steps[axis + 1] > 8) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    map->lower[axis] = static_cast<std::int16_t>(lower[axis]);
    map->upper[axis] = static_cast<std::int16_t>(upper[axis]);
    map->steps[axis] = static_cast<std::int16_t>(steps[axis + 1]);
  }
  return result;
}

}  // namespace

Calls memory_calls() {
  return {{"cuMemAlloc", address_of(allocate<CU_MEMORYTYPE_DEVICE>)},
          {"cuMemAllocFromPoolAsync", address_of(allocate<CU_MEMORYTYPE_DEVICE>)},
          {"cuMemHostAlloc", address_of(allocate<CU_MEMORYTYPE_HOST>)},
          {"cuMemFree", address_of(release)},
          {"cuMemFreeAsync", address_of(release)},
          {"cuMemFreeHost", address_of(release)},
          {"cuPointerGetAttributes", address_of(describe_pointer)},
          {"cuMemcpyHtoDAsync", address_of(copy)},
          {"cuMemcpyDtoHAsync", address_of(copy)},
          {"cuMemcpyDtoDAsync", address_of(copy)},
          {"cuMemsetD8Async", address_of(fill)},
          {"cuTensorMapEncodeTiled", address_of(encode_tiled)},
          {"cuTensorMapEncodeIm2col", address_of(encode_im2col)}};
}

}  // namespace simulator

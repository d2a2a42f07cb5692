#include "smelt/tensor.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/host_room.hpp"
#include "base/text.hpp"

namespace smelt {
namespace {

constexpr std::size_t kAlignment = 64;
// Leaves room to multiply by any element size.
constexpr std::int64_t kMostElements = std::int64_t{1} << 56;

// Linux grants what it does not have, and kills the process at the first use. Asking takes far less time than touching
// this much would.
constexpr std::size_t kLeastCheckedBytes = std::size_t{256} << 20U;

[[noreturn]] void fail_to_allocate(std::size_t bytes, const Room& room) {
  fail(ErrorKind::Memory, "out of host memory: {} ({} bytes) were needed{}. Free some, or use smaller shapes",
       format_bytes(bytes), bytes,
       room.bytes < bytes ? fmt::format(", and {} leaves {}", room.source, format_bytes(room.bytes)) : "");
}

// Otherwise a third of a start on the CPU goes to the faults of small pages.
void ask_for_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20U;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

std::shared_ptr<void> allocate(DType dtype, const Dims& shape) {
  const auto count = static_cast<std::size_t>(element_count(shape));
  const std::size_t bytes = count * (dtype == DType::String ? sizeof(std::string) : size_of(dtype));
  if (bytes >= kLeastCheckedBytes) {
    if (const Room room = host_room(); room.bytes < bytes) fail_to_allocate(bytes, room);
  }
  if (dtype == DType::String) {
    auto strings = std::make_shared<std::vector<std::string>>(count);
    return {strings, strings->data()};
  }
  void* memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  if (memory == nullptr) fail_to_allocate(bytes, {});
  ask_for_huge_pages(memory, bytes);
  return {memory, std::free};
}

}  // namespace

Tensor::Tensor(DType dtype, Dims shape) : dtype_(dtype), shape_(std::move(shape)), data_(allocate(dtype, shape_)) {}

Tensor::Tensor(DType dtype, Dims shape, std::shared_ptr<void> data, Device device)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)), device_(device) {}

Tensor Tensor::borrow(DType dtype, Dims shape, void* data, Device device) {
  return {dtype, std::move(shape), std::shared_ptr<void>(std::shared_ptr<void>(), data), device};
}

std::int64_t Tensor::element_count() const { return smelt::element_count(shape_); }

Tensor Tensor::reshaped(Dims shape) const {
  if (smelt::element_count(shape) != element_count()) {
    fail(ErrorKind::Usage, "cannot reshape {} to {}: the element counts differ", to_string(shape_), to_string(shape));
  }
  return {dtype_, std::move(shape), data_, device_};
}

Tensor Tensor::clone() const {
  if (!device_.is_cpu())
    fail(ErrorKind::Usage, "cannot clone a tensor on {}: use Context::to_host", to_string(device_));
  Tensor copy(dtype_, shape_);
  if (dtype_ == DType::String) {
    std::ranges::copy(elements<const std::string>(), copy.elements<std::string>().begin());
  } else if (byte_count() > 0) {
    std::memcpy(copy.data(), data(), byte_count());
  }
  return copy;
}

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  bool overflows = false;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(ErrorKind::Input, "the shape {} has a negative dimension", to_string(shape));
    empty |= size == 0;
    overflows |= __builtin_mul_overflow(count, size, &count);
  }
  if (empty) return 0;
  if (overflows || count > kMostElements) fail(ErrorKind::Input, "the shape {} is too large", to_string(shape));
  return count;
}

std::string to_string(const Dims& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : "x") + std::to_string(size);
  return shape.empty() ? "scalar" : text;
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index); }

}  // namespace smelt

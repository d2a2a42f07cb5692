#include "runtime/transfers.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/memory_budget.hpp"

namespace smelt::runtime {

bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

Transfers::Transfers(backends::Session& session, Device device, MemoryBudget* budget)
    : session_(&session), device_(device), budget_(budget), mapped_(session.mapped_memory()) {}

bool Transfers::reaches(const Tensor& tensor) const {
  if (!is_aligned(tensor.data())) return false;
  return tensor.device() == device_ || (maps() && tensor.byte_count() > 0 && mapped_->holds(tensor.data()));
}

Tensor Transfers::allocate_mapped(DType dtype, Dims shape) const {
  const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
  const auto allocate = [&] { return mapped_->allocate(bytes); };
  return {dtype, std::move(shape), budget_ != nullptr ? budget_->charge(bytes, "an output", allocate) : allocate(),
          device_};
}

void Transfers::release_memory() const {
  if (mapped_) mapped_->trim();
}

Tensor Transfers::allocate(DType dtype, Dims shape, Device place) const {
  if (place != device_ || dtype == DType::String) return {dtype, std::move(shape)};
  const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
  const auto allocate = [&] { return session_->allocate(std::max<std::size_t>(bytes, 1)); };
  return {dtype, std::move(shape), budget_ != nullptr ? budget_->charge(bytes, "a tensor", allocate) : allocate(),
          device_};
}

void Transfers::write(const Tensor& to, std::size_t first, const Tensor& from) const {
  const std::size_t bytes = from.byte_count();
  if (bytes == 0) return;
  void* start = static_cast<std::byte*>(to.data()) + first * size_of(to.dtype());
  if (from.dtype() == DType::String) {
    std::ranges::copy(from.elements<const std::string>(), static_cast<std::string*>(start));
  } else if (from.device().is_cpu() && to.device().is_cpu()) {
    std::memmove(start, from.data(), bytes);
  } else if (from.device().is_cpu()) {
    session_->upload(start, from.data(), bytes);
  } else if (to.device().is_cpu()) {
    session_->download(start, from.data(), bytes);
    session_->raise_fault();  // What a failed kernel left must not steer the run.
  } else {
    session_->copy(start, from.data(), bytes);
  }
}

Tensor Transfers::copy(const Tensor& tensor, Device place) const {
  Tensor result = allocate(tensor.dtype(), tensor.shape(), place);
  write(result, 0, tensor);
  return result;
}

Value Transfers::to_host(Value value) const {
  const auto fetch = [&](Tensor& tensor) {
    const bool is_usable = tensor.dtype() == DType::String || (tensor.device().is_cpu() && is_aligned(tensor.data()));
    if (!is_usable) tensor = copy(tensor, {});
  };
  if (auto* tensor = std::get_if<Tensor>(&value)) fetch(*tensor);
  if (auto* sequence = std::get_if<Sequence>(&value)) std::ranges::for_each(*sequence, fetch);
  return value;
}

}  // namespace smelt::runtime

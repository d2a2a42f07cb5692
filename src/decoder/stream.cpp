#include "decoder/stream.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "smelt/memory.hpp"

namespace smelt::decoder {
namespace {

constexpr std::int64_t kAlignment = 64;
// Enough for a mask of some thousand places, so that it seldom moves.
constexpr std::int64_t kLeastOutboxBytes = 1 << 16;

std::int64_t bytes_of(DType dtype, const Dims& shape) {
  return element_count({element_count(shape), static_cast<std::int64_t>(size_of(dtype))});
}

std::int64_t aligned(std::int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

Tensor view_of(const Tensor& memory, std::int64_t offset, DType dtype, Dims shape) {
  return {
      dtype, std::move(shape), {memory.storage(), static_cast<std::byte*>(memory.data()) + offset}, memory.device()};
}

}  // namespace

Stream::Stream(Device device) : device_(device), stream_(device.is_cpu() ? nullptr : api::make_stream(device)) {}

RunOptions Stream::run_options() const {
  return {.stream = stream_ ? std::optional(handle()) : std::nullopt, .outputs_on_device = true, .waits = true};
}

void Stream::copy(const Tensor& to, const Tensor& from) const {
  if (stream_) {
    api::copy_on_stream(handle(), to.data(), to.device(), from.data(), from.device(), from.byte_count());
  } else if (from.byte_count() > 0) {
    std::memcpy(to.data(), from.data(), from.byte_count());
  }
}

void Stream::synchronize() const {
  if (stream_) api::synchronize_stream(device_, handle());
}

void SideCopy::follow(const Stream& stream) const {
  start_.record(stream.handle());
  start_.hold_back(side_.handle());
}

void SideCopy::copy(const Tensor& to, const Tensor& from) const {
  side_.copy(to, from);
  end_.record(side_.handle());
}

Tensor part_of(const Tensor& tensor, std::int64_t first, Dims shape) {
  return view_of(tensor, bytes_of(tensor.dtype(), {first}), tensor.dtype(), std::move(shape));
}

void Buffer::reserve(const Stream& stream, DType dtype, const Dims& shape) {
  const std::int64_t bytes = std::max(bytes_of(dtype, shape), kAlignment);
  if (bytes <= bytes_.element_count()) return;
  stream.synchronize();
  bytes_ = {DType::U8, {0}, nullptr};
  bytes_ = allocate(DType::U8, {bytes}, stream.device());
}

Tensor Buffer::as(const Stream& stream, DType dtype, Dims shape) {
  reserve(stream, dtype, shape);
  return view_of(bytes_, 0, dtype, std::move(shape));
}

std::vector<Tensor> Outbox::send(const Stream& stream, const std::vector<Form>& forms, const Fill& fill) {
  if (forms.empty()) return {};
  std::int64_t total = 0;
  for (const Form& form : forms) total += aligned(bytes_of(form.dtype, form.shape));
  const bool is_cpu = stream.device().is_cpu();
  if (total > capacity_) {
    const std::int64_t capacity = std::max(2 * total, kLeastOutboxBytes);
    on_device_.reserve(stream, DType::U8, {capacity});
    for (std::size_t i = 0; !is_cpu && i < pinned_.size(); ++i) {
      pinned_[i] = api::allocate_pinned(stream.device(), static_cast<std::size_t>(capacity));
    }
    capacity_ = capacity;
    is_read_ = false;
  }
  const Tensor there = on_device_.as(stream, DType::U8, {total});
  const Tensor here = is_cpu ? there : Tensor(DType::U8, {total}, pinned_[turn_++ % pinned_.size()]);
  std::vector<Tensor> sent;
  for (std::int64_t offset = 0; const Form& form : forms) {
    fill(sent.size(), view_of(here, offset, form.dtype, form.shape));
    sent.push_back(view_of(there, offset, form.dtype, form.shape));
    offset += aligned(bytes_of(form.dtype, form.shape));
  }
  if (std::exchange(is_read_, false)) {
    side_.value().copy(there, here);
    side_.value().hold_back(stream);
  } else if (!is_cpu) {
    stream.copy(there, here);
  }
  return sent;
}

void Outbox::mark_as_read(const Stream& stream) {
  if (stream.device().is_cpu()) return;
  (side_ ? *side_ : side_.emplace(stream.device())).follow(stream);
  is_read_ = true;
}

void Inbox::post(const Stream& stream, const Tensor& tokens) {
  ensure(size() < slots_.size(), "a step's tokens are read before their slot is used again");
  Slot& slot = slots_[posted_ % slots_.size()];
  const Device device = stream.device();
  if (slot.tokens.shape() != tokens.shape()) {
    slot.tokens = device.is_cpu()
                      ? Tensor(tokens.dtype(), tokens.shape())
                      : Tensor(tokens.dtype(), tokens.shape(), api::allocate_pinned(device, tokens.byte_count()));
  }
  if (device.is_cpu()) {
    stream.copy(slot.tokens, tokens);
  } else {
    const SideCopy& side = slot.copy ? *slot.copy : slot.copy.emplace(device);
    side.follow(stream);
    side.copy(slot.tokens, tokens);
  }
  ++posted_;
}

void Inbox::hold_back(const Stream& stream) const {
  const Slot& last = slots_[(posted_ - 1) % slots_.size()];
  if (size() > 0 && last.copy) last.copy->hold_back(stream);
}

void Inbox::clear() noexcept {
  while (size() > 0) {
    try {
      take();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lasting fault returns with the next step
    }
  }
}

Dims Inbox::take() {
  const Slot& slot = slots_[taken_++ % slots_.size()];
  if (slot.copy) slot.copy->synchronize();

  const auto list = [](const auto& elements) { return Dims(elements.begin(), elements.end()); };
  return slot.tokens.dtype() == DType::I64 ? list(slot.tokens.elements<std::int64_t>())
                                           : list(slot.tokens.elements<std::int32_t>());
}

}  // namespace smelt::decoder

#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "api/gpu.hpp"
#include "smelt/engine.hpp"

// Memory that lasts from step to step, and copies that do not wait. On the CPU everything happens at once.
namespace smelt::decoder {

/// The most steps that are queued and not yet read.
inline constexpr std::size_t kMostQueuedSteps = 2;

class Stream {
 public:
  explicit Stream(Device device);

  Device device() const { return device_; }
  void* handle() const { return stream_.get(); }
  /// For a run on this stream that leaves its outputs on the device.
  RunOptions run_options() const;
  /// Ordinary host memory is done with when it returns.
  void copy(const Tensor& to, const Tensor& from) const;
  void synchronize() const;

 private:
  Device device_;
  std::shared_ptr<void> stream_;
};

/// A copy between two steps would leave the GPU idle, so it runs beside the kernels that have nothing to do with it.
class SideCopy {
 public:
  explicit SideCopy(Device gpu) : side_(gpu), start_(gpu), end_(gpu) {}

  /// The next copy waits for what `stream` holds now.
  void follow(const Stream& stream) const;
  void copy(const Tensor& to, const Tensor& from) const;
  /// What `stream` gets from now on waits for the last copy.
  void hold_back(const Stream& stream) const { end_.hold_back(stream.handle()); }
  void synchronize() const { side_.synchronize(); }

 private:
  Stream side_;
  api::Event start_;
  api::Event end_;
};

/// The elements of `tensor` from `first` on, as many as `shape` holds.
Tensor part_of(const Tensor& tensor, std::int64_t first, Dims shape);

/// Memory on the device that only grows.
class Buffer {
 public:
  /// Growing loses its content.
  void reserve(const Stream& stream, DType dtype, const Dims& shape);
  /// Its first bytes, after `reserve`.
  Tensor as(const Stream& stream, DType dtype, Dims shape);

 private:
  Tensor bytes_{DType::U8, {0}, nullptr};
};

/// Sends the small inputs of a step to the device in one copy.
class Outbox {
 public:
  struct Form {
    DType dtype;
    Dims shape;
  };
  using Fill = std::function<void(std::size_t position, const Tensor& on_host)>;

  /// A tensor keeps its address for as long as those before it keep their sizes.
  std::vector<Tensor> send(const Stream& stream, const std::vector<Form>& forms, const Fill& fill);
  /// All that reads the last tensors is queued, so the next copy need not wait for what follows.
  void mark_as_read(const Stream& stream);

 private:
  Buffer on_device_;
  std::array<std::shared_ptr<void>, kMostQueuedSteps + 1> pinned_;
  std::int64_t capacity_ = 0;
  std::size_t turn_ = 0;
  std::optional<SideCopy> side_;
  bool is_read_ = false;
};

/// Brings each step's tokens to the host, without waiting for the steps behind it.
class Inbox {
 public:
  void post(const Stream& stream, const Tensor& tokens);
  /// What `stream` gets from now on may overwrite the tokens that were posted.
  void hold_back(const Stream& stream) const;
  /// Waits for the oldest.

  Dims take();
  std::size_t size() const { return posted_ - taken_; }
  /// Waits for the copies under way, and drops their tokens.
  void clear() noexcept;

 private:
  struct Slot {
    Tensor tokens;
    std::optional<SideCopy> copy;
  };

  std::array<Slot, kMostQueuedSteps> slots_;

  std::size_t posted_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace smelt::decoder

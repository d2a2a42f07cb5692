#pragma once

#include <cstdint>
#include <memory>

#include "backends/cuda/codegen/lowering.hpp"

namespace smelt::backends::cuda {

/// The words through which kernels report failed checks and overflows. The host reads them with no copy.
class Faults {
 public:
  /// The context must be current.
  explicit Faults(const Compilation& compilation);

  /// Null if no kernel reports anything.
  void* words() const { return words_.get(); }
  bool any() const;
  /// Throws what was reported, and forgets it. Kernels that still run would report it again.
  [[noreturn]] void raise();
  /// Whether a loop that may run for long listens for `cancel`.
  bool can_cancel() const { return cancel_code_ != 0; }
  void cancel();
  void clear();

 private:
  std::uint32_t& word(std::size_t position) const { return static_cast<std::uint32_t*>(words())[position]; }

  const Compilation& compilation_;
  std::shared_ptr<void> words_;
  std::uint32_t cancel_code_ = 0;
};

}  // namespace smelt::backends::cuda

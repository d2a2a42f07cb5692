#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

namespace smelt {

/// The cap on what one engine and all its contexts hold on their device. Safe from several threads.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  /// Throws if the weights alone pass the limit.
  MemoryBudget(std::size_t limit, std::size_t weight_bytes);

  /// What `allocate` gives, counted until it is freed. If `bytes` would pass the limit, it throws without the call.
  std::shared_ptr<void> charge(std::size_t bytes, const char* purpose,
                               const std::function<std::shared_ptr<void>()>& allocate);
  /// Stops counting memory that has passed to the caller. Memory that was never counted is left alone.
  static void hand_over(const std::shared_ptr<void>& memory);

 private:
  class Charge;

  std::size_t limit_;
  std::atomic<std::size_t> held_;
};

}  // namespace smelt

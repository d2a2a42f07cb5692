#include "base/memory_budget.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace smelt {

/// The deleter of counted memory.
class MemoryBudget::Charge {
 public:
  Charge(std::shared_ptr<MemoryBudget> budget, std::size_t bytes, std::shared_ptr<void> memory)
      : budget_(std::move(budget)), bytes_(bytes), memory_(std::move(memory)) {}

  void refund() { budget_->held_ -= std::exchange(bytes_, 0); }
  void operator()(void* /*start*/) {
    memory_.reset();
    refund();
  }

 private:
  std::shared_ptr<MemoryBudget> budget_;
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
};

MemoryBudget::MemoryBudget(std::size_t limit, std::size_t weight_bytes) : limit_(limit), held_(weight_bytes) {
  if (weight_bytes > limit) {
    fail(ErrorKind::Memory, "out of memory: the weights need {}, and the memory limit is {}. Raise it",
         format_bytes(weight_bytes), format_bytes(limit));
  }
}

std::shared_ptr<void> MemoryBudget::charge(std::size_t bytes, const char* purpose,
                                           const std::function<std::shared_ptr<void>()>& allocate) {
  std::size_t held = held_.load();
  do {
    if (bytes > limit_ - held) {
      fail(ErrorKind::Memory,
           "out of memory: {} needed {}, with {} in use and a memory limit of {}. Raise it, or use a smaller batch",
           purpose, format_bytes(bytes), format_bytes(held), format_bytes(limit_));
    }
  } while (!held_.compare_exchange_weak(held, held + bytes));
  std::shared_ptr<void> memory;
  try {
    memory = allocate();
  } catch (...) {
    held_ -= bytes;
    throw;
  }
  void* const start = memory.get();
  return {start, Charge(shared_from_this(), bytes, std::move(memory))};
}

void MemoryBudget::hand_over(const std::shared_ptr<void>& memory) {
  if (auto* charge = std::get_deleter<Charge>(memory)) charge->refund();
}

}  // namespace smelt

#include "backends/cuda/device/faults.hpp"

#include <algorithm>
#include <atomic>

#include "backends/backend.hpp"
#include "backends/cuda/device/handles.hpp"
#include "backends/cuda/ops/control_flow/control_flow.hpp"

namespace smelt::backends::cuda {

Faults::Faults(const Compilation& compilation) : compilation_(compilation) {
  if (compilation.faults.empty() && compilation.watched.empty()) return;
  void* memory = nullptr;
  check(driver().host_allocate(&memory, compilation.fault_words() * sizeof(std::uint32_t), CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate pinned memory");
  words_ = own(memory, driver().host_free);
  clear();
  const auto found = std::ranges::find(compilation.faults, kCancelledLoop);
  if (found != compilation.faults.end())
    cancel_code_ = static_cast<std::uint32_t>(found - compilation.faults.begin()) + 1;
}

bool Faults::any() const {
  driver();  // It throws in a forked process, which lacks this memory.
  return words_ != nullptr && std::atomic_ref(word(0)).load() != 0;
}

void Faults::raise() {
  const std::uint32_t code = word(0);
  std::vector<ir::Narrowing> overflowed;
  for (std::size_t i = 0; i < compilation_.watched.size(); ++i) {
    if (word(1 + i) != 0) overflowed.push_back(compilation_.watched[i]);
  }
  clear();
  // It comes first, as its infinity may be what failed a check.
  if (!overflowed.empty()) throw Overflow(std::move(overflowed));
  if (code > compilation_.faults.size())
    throw Error(ErrorKind::Input, "a tensor overflowed 16 bits, so the run's results are wrong");
  throw Error(ErrorKind::Input, compilation_.faults.at(code - 1));
}

void Faults::cancel() { std::atomic_ref(word(0)).store(cancel_code_); }
void Faults::clear() { std::fill_n(&word(0), compilation_.fault_words(), 0); }

}  // namespace smelt::backends::cuda

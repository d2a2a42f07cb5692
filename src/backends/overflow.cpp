#include <fmt/ranges.h>

#include <set>

#include "backends/backend.hpp"

namespace smelt::backends {
namespace {

std::string describe(const std::vector<ir::Narrowing>& tensors) {
  std::set<std::string> pins;
  for (const ir::Narrowing& narrowing : tensors) pins.insert(narrowing.pins.begin(), narrowing.pins.end());
  return fmt::format(
      "{}{} overflowed 16 bits, so the run's results are wrong. Pin it with --fp32-node '{}' (fp32_nodes)",
      tensors.front().tensor, tensors.size() > 1 ? fmt::format(" and {} more", tensors.size() - 1) : "",
      fmt::join(pins, "' --fp32-node '"));
}

}  // namespace

Overflow::Overflow(std::vector<ir::Narrowing> tensors)
    : Error(ErrorKind::Input, describe(tensors)), tensors_(std::move(tensors)) {}

}  // namespace smelt::backends

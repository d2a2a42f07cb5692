#pragma once

#include <limits>
#include <span>

namespace smelt::tools {

/// The values that stand for "masked out" in a tensor, such as -1e9 among attention's logits. In a norm, one of them
/// would hide the errors of all other elements.
class Masks {
 public:
  /// Only the values that are masks in any tensor.
  Masks() = default;
  explicit Masks(std::span<const double> values);

  bool includes(double value) const;

 private:
  double highest_ = -std::numeric_limits<double>::infinity();
};

}  // namespace smelt::tools

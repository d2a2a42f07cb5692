#include "tools/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/numbers.hpp"
#include "tools/text.hpp"

namespace smelt::tools {
namespace {

constexpr std::int64_t kMostShown = 8;

std::string show(Number value, DType dtype) {
  if (is_float(dtype)) return fmt::format("{:.6g}", static_cast<double>(value));
  return value < 0 ? std::to_string(static_cast<std::int64_t>(value))
                   : std::to_string(static_cast<std::uint64_t>(value));
}

std::string first_elements(const Tensor& tensor) {
  std::vector<std::string> shown;
  for (std::int64_t i = 0; i < std::min(tensor.element_count(), kMostShown); ++i) {
    shown.push_back(tensor.dtype() == DType::String ? '"' + tensor.elements<std::string>()[i] + '"'
                                                    : show(number_at(tensor, i), tensor.dtype()));
  }
  if (tensor.element_count() > kMostShown) shown.emplace_back("...");
  return "[" + join(shown, ", ") + "]";
}

}  // namespace

std::string summarize(const Tensor& tensor) {
  const std::int64_t count = tensor.element_count();
  if (count <= kMostShown || tensor.dtype() == DType::String) return first_elements(tensor);
  Number least = HUGE_VALL;
  Number most = -HUGE_VALL;
  Number sum = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const Number value = number_at(tensor, i);
    if (!std::isfinite(value)) {
      ++(std::isnan(value) ? nans : infinities);
      continue;
    }
    least = std::min(least, value);
    most = std::max(most, value);
    sum += value;
  }
  std::vector<std::string> parts;
  if (const std::int64_t finite = count - nans - infinities; finite > 0) {
    parts.push_back(fmt::format("min {}, mean {}, max {}", show(least, tensor.dtype()), show(sum / finite, DType::F64),
                                show(most, tensor.dtype())));
  }
  if (nans > 0) parts.push_back(fmt::format("{} NaN", nans));
  if (infinities > 0) parts.push_back(fmt::format("{} infinite", infinities));
  return join(parts, ", ");
}

}  // namespace smelt::tools

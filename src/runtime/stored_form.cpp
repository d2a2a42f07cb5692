#include "runtime/stored_form.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/small_float.hpp"
#include "reference/primitives.hpp"

namespace smelt::runtime {
namespace {

std::pair<double, double> finite_range(DType dtype) {
  if (!is_float(dtype)) {
    const double count = std::ldexp(1.0, bits_of(dtype));
    return is_signed_integer(dtype) ? std::pair(-count / 2, count / 2 - 1) : std::pair(0.0, count - 1);
  }
  double highest = 0;
  for (std::uint32_t bits = 0; bits < 1U << static_cast<unsigned>(bits_of(dtype)); ++bits) {
    const double value = decode_small_float(dtype, static_cast<std::uint16_t>(bits));
    if (std::isfinite(value)) highest = std::max(highest, value);
  }
  return {-highest, highest};
}

}  // namespace

StoredForm::StoredForm(const ir::ValueInfo& value)
    : dtype_(value.type.dtype), quantized_(value.quantization), name_(value.name) {
  if (!quantized_) return;
  const auto fits = [&](const std::vector<float>& numbers) {
    return numbers.size() == 1 || (quantized_->axis < value.type.rank() &&
                                   value.type.shape[static_cast<std::size_t>(quantized_->axis)] == std::ssize(numbers));
  };
  if (bits_of(dtype_) != 8 || !fits(quantized_->scales) || !fits(quantized_->zero_points)) name_.clear();
}

template <class Visit>
void StoredForm::for_each_scale(const Dims& shape, Visit visit) const {
  const ir::Quantization form = quantized_ ? *quantized_ : ir::Quantization{.scales = {1}, .zero_points = {0}};
  const auto inner = shape.begin() + std::min<std::ptrdiff_t>(form.axis + 1, std::ssize(shape));
  const std::int64_t run = element_count(Dims(inner, shape.end()));
  for (std::int64_t i = 0, count = element_count(shape); i < count; ++i) {
    const auto place = static_cast<std::size_t>(i / run);
    visit(i, Scale{form.scales[place % form.scales.size()], form.zero_points[place % form.zero_points.size()]});
  }
}

Tensor StoredForm::decode(const Tensor& stored) const {
  if (!quantized_) return stored;
  Tensor real = reference::converted(stored, DType::F32);
  const std::span<float> values = real.elements<float>();
  for_each_scale(stored.shape(), [&](std::int64_t i, const Scale& scale) {
    values[i] = static_cast<float>((values[i] - scale.zero) * scale.step);
  });
  return real;
}

Tensor StoredForm::encode(const Tensor& real) const {
  if (!quantized_ && (real.dtype() == dtype_ || !is_small_float(dtype_))) return reference::converted(real, dtype_);
  const Tensor steps = reference::converted(real, DType::F64).clone();
  const std::span<double> values = steps.elements<double>();
  const std::pair<double, double> range = finite_range(dtype_);
  for_each_scale(real.shape(), [&](std::int64_t i, const Scale& scale) {
    if (!quantized_ && !std::isfinite(values[i])) return;
    const double value = std::clamp(values[i] / scale.step + scale.zero, range.first, range.second);
    values[i] = is_float(dtype_) ? value : std::nearbyint(value);
  });
  return reference::converted(steps, dtype_);
}

}  // namespace smelt::runtime

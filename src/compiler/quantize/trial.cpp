#include "compiler/quantize/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "compiler/quantize/products.hpp"

namespace smelt::quantize {
namespace {

constexpr std::size_t kMostKeptBytes = std::size_t{256} << 20U;
// For results that cannot be compared. It is finite, so that errors can still be added and ranked.
constexpr double kWorstError = 1e6;

template <class Held>
auto tensors_of(Held& value) {
  using Span = std::span<std::remove_reference_t<decltype(std::get<Tensor>(value))>>;
  if (auto* tensor = std::get_if<Tensor>(&value)) return Span(tensor, 1);
  auto* sequence = std::get_if<Sequence>(&value);
  return sequence != nullptr ? Span(*sequence) : Span();
}

double share_that_differs(const Tensor& actual, const Tensor& expected) {
  if (expected.dtype() == DType::String || expected.element_count() == 0) return 0;
  const std::size_t size = size_of(expected.dtype());
  double count = 0;
  for (std::size_t at = 0; at < expected.byte_count(); at += size) {
    const auto element = [&](const Tensor& tensor) { return static_cast<const std::byte*>(tensor.data()) + at; };
    count += std::memcmp(element(actual), element(expected), size) != 0 ? 1 : 0;
  }
  return count / static_cast<double>(expected.element_count());
}

double relative_error(const Tensor& actual, const Tensor& expected, Yardstick yardstick) {
  if (actual.shape() != expected.shape()) return kWorstError;
  if (!is_float(expected.dtype())) return share_that_differs(actual, expected);
  const Tensor got = as_floats(actual);
  const Tensor wanted = as_floats(expected);
  double error = 0;
  double norm = 0;
  double sum = 0;
  double count = 0;
  for (const float* next = got.elements<const float>().data(); const double value : wanted.elements<const float>()) {
    const double difference = *next++ - value;
    if (!std::isfinite(value)) continue;
    error += difference * difference;
    norm += value * value;
    sum += value;
    ++count;
  }
  // A few numbers may lie close together by chance.
  constexpr double kLeastCountForSpread = 16;
  if (yardstick == Yardstick::Spread && count >= kLeastCountForSpread) {
    norm = std::max(norm - sum * sum / count, norm * 1e-4);
  }
  const double ratio = std::sqrt(norm > 0 ? error / norm : error);
  return ratio < kWorstError ? ratio : kWorstError;
}

}  // namespace

std::optional<Feeds> Reservoir::offer(const Feeds& sample) {
  ++offered_;
  const bool has_room = offered_ == samples_.size() + 1 && samples_.size() < capacity_ && bytes_ < kMostKeptBytes;
  const std::size_t place = has_room ? samples_.size() : random_() % offered_;
  if (!has_room && place >= samples_.size()) return sample;
  Feeds copy = sample;
  for (auto& entry : copy) {
    for (Tensor& tensor : tensors_of(entry.second)) {
      tensor = tensor.clone();
      bytes_ += tensor.byte_count();
    }
  }
  if (!has_room) return std::exchange(samples_[place], std::move(copy));
  samples_.push_back(std::move(copy));
  return std::nullopt;
}

Trial::Trial(const ir::Model& model, std::span<const Feeds> samples, const Compile& compile, Yardstick yardstick)
    : samples_(samples),
      compile_(compile),
      yardstick_(yardstick),
      has_floats_(std::ranges::any_of(model.outputs, [](const Port& port) { return is_float(port.dtype); })) {
  Context context = compile(model, Precision::Fp32).create_context();
  for (const Feeds& sample : samples) expected_.push_back(context.run(sample));
}

std::vector<double> Trial::errors(ir::Model variant, Precision precision, std::size_t count) const {
  Context context = compile_(std::move(variant), precision).create_context();
  std::vector<double> errors;
  for (std::size_t sample = 0; sample < std::min(count, size()); ++sample) {
    const std::vector<Value> outputs = context.run(samples_[sample]);
    double& worst = errors.emplace_back();
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      const std::span<const Tensor> actual = tensors_of(outputs[output]);
      const std::span<const Tensor> expected = tensors_of(expected_[sample][output]);
      if (actual.size() != expected.size()) worst = kWorstError;
      for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
        if (is_float(expected[i].dtype()) == has_floats_)
          worst = std::max(worst, relative_error(actual[i], expected[i], yardstick_));
      }
    }
  }
  return errors;
}

}  // namespace smelt::quantize

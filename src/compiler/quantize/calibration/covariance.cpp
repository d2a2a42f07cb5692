#include "compiler/quantize/calibration/covariance.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/quantize/dot.hpp"

namespace smelt::quantize {
namespace {

// Time, memory and the calibration's file grow with the square.
constexpr std::size_t kMostChannels = 1024;
constexpr std::size_t kMostPositions = 128;
constexpr std::size_t kLeastPositionsPerChannel = 2;

}  // namespace

void Covariance::add(const Tensor& tensor, int axis) {
  const Dims& shape = tensor.shape();
  const std::span<const float> elements = tensor.elements<const float>();
  const auto channels = static_cast<std::size_t>(shape[static_cast<std::size_t>(axis)]);
  if (elements.empty() || channels > kMostChannels) return;
  const auto run = static_cast<std::size_t>(element_count(Dims(shape.begin() + axis + 1, shape.end())));
  const std::size_t positions = elements.size() / channels;
  const std::size_t taken = std::min(positions, kMostPositions);

  std::vector<float> values(channels * taken);
  const auto row = [&](std::size_t channel) { return std::span(values).subspan(channel * taken, taken); };
  for (std::size_t i = 0; i < taken; ++i) {
    const std::size_t position = (i * positions + random_() % positions) / taken;
    for (std::size_t c = 0; c < channels; ++c) {
      row(c)[i] = elements[(position / run * channels + c) * run + position % run];
    }
  }
  sums_.resize(channels);
  products_.resize(channels * (channels + 1) / 2);
  auto product = products_.begin();
  for (std::size_t c = 0; c < channels; ++c) {
    if (count_ == 0) origin_.push_back(row(c).front());
    for (float& value : row(c)) {
      value -= origin_[c];
      sums_[c] += value;
    }
    for (std::size_t other = 0; other <= c; ++other) *product++ += dot(row(c), row(other));
  }
  count_ += taken;
}

Correlations Covariance::correlations() const {
  const auto is_finite = [](double product) { return std::isfinite(product); };
  if (count_ < sums_.size() * kLeastPositionsPerChannel || !std::ranges::all_of(products_, is_finite)) return {};
  const auto count = static_cast<double>(count_);
  const auto covariance = [&](std::size_t a, std::size_t b) {
    return (products_[a * (a + 1) / 2 + b] - sums_[a] * sums_[b] / count) / count;
  };
  Correlations result;
  for (std::size_t c = 0; c < sums_.size(); ++c) {
    result.deviations.push_back(static_cast<float>(std::sqrt(std::max(covariance(c, c), 0.0))));
    for (std::size_t other = 0; other < c; ++other) {
      const double most = static_cast<double>(result.deviations[c]) * result.deviations[other];
      const double correlation = most > 0 ? std::clamp(covariance(c, other) / most, -1.0, 1.0) : 0;
      result.pairs.push_back(static_cast<std::int8_t>(std::lround(correlation * Correlations::kOne)));
    }
  }
  return result;
}

}  // namespace smelt::quantize

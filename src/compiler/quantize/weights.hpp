#pragma once

#include <span>

#include "compiler/quantize/encoding.hpp"
#include "compiler/quantize/rounding.hpp"
#include "ir/graph.hpp"

namespace smelt::quantize {

/// Visits a product's weights in the order of their memory.
class WeightWalk {
 public:
  WeightWalk(const ir::Graph& graph, const ir::Node& product);

  std::size_t inputs() const { return inputs_; }
  std::size_t outputs() const { return outputs_; }
  std::size_t taps() const { return taps_; }
  bool is_grouped() const { return groups_ > 1; }
  /// Of weights that are not grouped.
  FilterGrid grid() const { return {outputs_, is_conv_ ? inputs_ * taps_ : 1, is_conv_ ? taps_ : outputs_, taps_}; }

  /// Calls `visit(input channel, output channel, position, taps)` with the taps that join the two channels.
  template <class Visit>
  void for_each(const Visit& visit) const {
    const std::span<const float> all = floats_.elements<const float>();
    const std::size_t width = inputs_ / groups_;
    std::size_t position = 0;
    for (std::size_t row = 0; row < (is_conv_ ? outputs_ : inputs_); ++row) {
      const std::size_t first = is_conv_ ? row / (outputs_ / groups_) * width : 0;
      for (std::size_t column = 0; column < (is_conv_ ? width : outputs_); ++column, position += taps_) {
        visit(is_conv_ ? first + column : row, is_conv_ ? row : column, position, all.subspan(position, taps_));
      }
    }
  }

 private:
  Tensor floats_;
  bool is_conv_;
  std::size_t groups_;
  std::size_t inputs_;
  std::size_t outputs_;
  std::size_t taps_;
};

/// The real result is `sum * scale + bias`, where the sum is of `elements` times the input's.
struct QuantizedWeights {
  Tensor elements;
  PerChannel scale;
  PerChannel bias;
};

/// A run of a product's input channels, which one tensor gives.
struct Source {
  std::size_t channels;
  const Encoding* encoding;
  const Range* range;
};

/// Symmetric by output channel. The input's steps and zeros are folded in. Where the sources' ranges have them, their
/// correlations guide the rounding, and by their means the bias takes out what it adds on average.
QuantizedWeights quantize_weights(const ir::Graph& graph, const ir::Node& product, std::span<const Source> sources);

}  // namespace smelt::quantize

#pragma once

#include <span>

#include "compiler/quantize/feedback.hpp"

// Rounds weights, which are given in steps, to the whole numbers of INT8. It works in place.
namespace smelt::quantize {

/// Neighbouring pixels are alike, so what counts most is the error of a filter's total. This keeps it under a step.
void round_filter(std::span<float> taps);

/// Where the filters lie that join each output channel to each input channel.
struct FilterGrid {
  std::size_t outputs;
  std::size_t output_stride;
  std::size_t input_stride;
  std::size_t taps;
};

void round_with_feedback(std::span<float> weights, const FilterGrid& grid, const Feedback& feedback);

}  // namespace smelt::quantize

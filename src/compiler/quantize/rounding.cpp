#include "compiler/quantize/rounding.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "compiler/quantize/dot.hpp"

namespace smelt::quantize {
namespace {

float saturated(float steps) { return std::clamp(steps, -127.0F, 127.0F); }

float nearest(float steps) { return static_cast<float>(static_cast<int>(steps + std::copysign(0.5F, steps))); }

}  // namespace

void round_filter(std::span<float> taps) {
  constexpr float kHarmlessExcess = 0.6F;
  float excess = 0;
  for (float& tap : taps) {
    tap = saturated(tap);
    excess += nearest(tap) - tap;
  }
  // The taps that are nearest to a tie go the other way.
  const float sign = std::copysign(1.0F, excess);
  for (auto flips = static_cast<int>(std::abs(excess) + 1 - kHarmlessExcess); flips > 0; --flips) {
    float& worst = *std::ranges::max_element(taps, {}, [&](float tap) { return sign * (nearest(tap) - tap); });
    worst = nearest(worst) - sign;
  }
  for (float& tap : taps) tap = nearest(tap);
}

void round_with_feedback(std::span<float> weights, const FilterGrid& grid, const Feedback& feedback) {
  // Output channels go in blocks, so that their errors and a turn's shares stay in the cache.
  const std::size_t block = std::max<std::size_t>(16 / grid.taps, 1);
  const std::size_t turns = feedback.order().size();
  std::vector<float> errors(block * grid.taps * turns);
  for (std::size_t first = 0; first < grid.outputs; first += block) {
    for (std::size_t turn = 0; turn < turns; ++turn) {
      for (std::size_t out = first; out < std::min(first + block, grid.outputs); ++out) {
        const std::span<float> taps =
            weights.subspan(out * grid.output_stride + feedback.order()[turn] * grid.input_stride, grid.taps);
        const auto errors_of = [&](std::size_t tap) {
          return std::span(errors).subspan(((out - first) * grid.taps + tap) * turns, turns);
        };
        for (std::size_t tap = 0; tap < grid.taps; ++tap) {
          errors_of(tap)[turn] = -taps[tap];
          taps[tap] -= dot(feedback.shares(turn), errors_of(tap));
        }
        round_filter(taps);
        for (std::size_t tap = 0; tap < grid.taps; ++tap) errors_of(tap)[turn] += taps[tap];
      }
    }
  }
}

}  // namespace smelt::quantize

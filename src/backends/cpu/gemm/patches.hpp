#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/anchor_problem.hpp"
#include "backends/cpu/simd/matrix.hpp"

namespace smelt::backends::cpu {

/// Copies the windows of a convolution into the rows of a matrix, tap by tap with the channels innermost. The image
/// must have dense channels.
class Patches {
 public:
  explicit Patches(const AnchorProblem& problem);

  /// Writes the windows of `count` output pixels, which are numbered through the whole batch.
  void copy(const Memory& memory, std::int64_t first, std::int64_t count, Rows<float> to) const;

 private:
  struct Axis {
    std::int64_t input_size;
    std::int64_t input_step;
    std::int64_t output_size;
    std::int64_t taps;
    std::int64_t stride;
    std::int64_t dilation;
    std::int64_t pad;
    std::int64_t floats_per_tap;
  };

  void copy_window(std::size_t axis, const std::int64_t* position, const float* from, float* to) const;

  View image_;
  std::vector<Axis> axes_;
};

}  // namespace smelt::backends::cpu

#pragma once

#include "scalar.cuh"

namespace smelt {

/// The filters of a few channels, in a thread's registers.
template <class P>
struct DepthwiseFilter {
  using Pixel = Array<float, P::kLanes>;

  template <class Args>
  SMELT_DEVICE DepthwiseFilter(const Args& a, int vector) {
#pragma unroll
    for (int i = 0; i < P::kTapsY * P::kTapsX; ++i)
      weights[i / P::kTapsX][i % P::kTapsX] = load<P::kLanes>(P::weights(a) + (i * P::kVectors + vector) * P::kLanes);
    bias = P::bias(a, vector);
  }

  /// Makes a tile of pixels, and asks for each input once: pixel_at(y, x), and then finish(row, column, sums).
  template <class PixelAt, class Finish>
  SMELT_DEVICE void pass_over(PixelAt pixel_at, Finish finish) const {
    constexpr int kInputRows = (P::kRows - 1) * P::kStrideY + (P::kTapsY - 1) * P::kDilationY + 1;
    constexpr int kInputColumns = (P::kColumns - 1) * P::kStrideX + (P::kTapsX - 1) * P::kDilationX + 1;
    Pixel sums[P::kRows][P::kColumns];
#pragma unroll
    for (int i = 0; i < P::kRows * P::kColumns; ++i) sums[i / P::kColumns][i % P::kColumns] = bias;
#pragma unroll
    for (int y = 0; y < kInputRows; ++y) {
      Pixel pixels[kInputColumns];
#pragma unroll
      for (int x = 0; x < kInputColumns; ++x) {
        const auto pixel = pixel_at(y, x);
#pragma unroll
        for (int lane = 0; lane < P::kLanes; ++lane) pixels[x].at[lane] = float(pixel.at[lane]);
      }
#pragma unroll
      for (int tap_y = 0; tap_y < P::kTapsY; ++tap_y) {
        const int reach = y - tap_y * P::kDilationY, row = reach / P::kStrideY;
        if (reach < 0 || reach % P::kStrideY != 0 || row >= P::kRows) continue;
#pragma unroll
        for (int column = 0; column < P::kColumns; ++column) {
#pragma unroll
          for (int i = 0; i < P::kTapsX * P::kLanes; ++i) {
            const int tap_x = i / P::kLanes, lane = i % P::kLanes;
            sums[row][column].at[lane] +=
                pixels[column * P::kStrideX + tap_x * P::kDilationX].at[lane] * weights[tap_y][tap_x].at[lane];
          }
          if (tap_y == P::kTapsY - 1) finish(row, column, sums[row][column]);
        }
      }
    }
  }

  Pixel weights[P::kTapsY][P::kTapsX];
  Pixel bias;
};

/// Depthwise convolution in two dimensions, with the channels innermost. A thread passes the filters of a few channels
/// over a tile of pixels. `P` gives the geometry, and hooks that reach the tensors.
template <class P, class I, class Args>
SMELT_DEVICE void depthwise(const Args& a) {
  const I across = (P::width(a) + P::kColumns - 1) / P::kColumns, down = (P::height(a) + P::kRows - 1) / P::kRows;
  const I thread = I(block_in_order(a.backwards)) * blockDim.x + threadIdx.x;
  const I tile = plain_div(thread, I(P::kVectors)), line = plain_div(tile, across), image = plain_div(line, down);
  const int vector = thread - tile * P::kVectors;
  const int first_x = (tile - line * across) * P::kColumns, first_y = (line - image * down) * P::kRows;
  const DepthwiseFilter<P> filter(a, vector);
  take_turn();
  if (image >= P::images(a)) return;

  auto watch = a.watch();
  const int top = first_y * P::kStrideY - P::pad_y(a), left = first_x * P::kStrideX - P::pad_x(a);
  const auto* corner = after_wait(P::input(a)) + (image * P::image_pitch(a) + vector * P::kLanes) +
                       (I(top) * P::row_pitch(a) + I(left) * P::pixel_pitch(a));
  filter.pass_over(
      [&](int y, int x) {
        const bool inside = u32(top + y) < u32(P::input_height(a)) && u32(left + x) < u32(P::input_width(a));
        return load<P::kLanes, true>(corner + (y * P::row_pitch(a) + x * P::pixel_pitch(a)), inside);
      },
      [&](int row, int column, const Array<float, P::kLanes>& sums) {
        if (P::kWholeTiles || (first_y + row < P::height(a) && first_x + column < P::width(a)))
          P::finish(a, watch, image, vector, first_y + row, first_x + column, sums);
      });
}

}  // namespace smelt

#pragma once

#include <cstdint>

#include "backends/cpu/simd/rows.hpp"

namespace smelt::backends::cpu {

struct Extremes {
  float low;
  float high;
};

/// clamp(round(x / scale) + zero). The bounds lie in the range of the bytes, and a NaN becomes 0.
struct Quantizer {
  float scale;
  float zero;
  float low;
  float high;
};

/// Bytes that stand for (byte - zero) * scale.
struct QuantizedRun {
  const void* bytes;
  float zero;
  float scale;
};

using CombineRuns = void (*)(std::uint8_t* to, QuantizedRun a, QuantizedRun b, std::int64_t count, const Quantizer&);

/// clamp((float(sum + base + unit * total) + shift) * scale + bias). The integers wrap.
struct Dequantizer {
  // These have an entry for each channel.
  const std::int32_t* base;
  const std::int32_t* unit;
  const float* shift;
  const float* scale;
  const float* bias;
  /// One for each pixel, or for each row of a matrix. May be null.
  Rows<const std::int32_t> totals;
  float low;
  float high;
};

/// Each operation is rounded by itself, so the results are the tile interpreter's.
struct QuantizedKernels {
  /// Widens `extremes` by some rows. A NaN wins.
  void (*widen_extremes)(Extremes& extremes, Rows<const float> from, std::int64_t rows, std::int64_t columns);
  void (*quantize)(Rows<std::uint8_t> to, Rows<const float> from, std::int64_t rows, std::int64_t columns,
                   const Quantizer& quantizer);
  /// What quantises the sums, or else the products, of two runs.
  CombineRuns (*combiner)(bool adds, bool is_signed);
  /// A row is a pixel's channels. `to` may be the sums' own memory, here and below.
  void (*dequantize_pixels)(Rows<float> to, Rows<const std::int32_t> sums, std::int64_t rows, std::int64_t columns,
                            const Dequantizer& dequantizer);
  /// A row is a channel's pixels, whose totals must be dense.
  void (*dequantize_planes)(Rows<float> to, Rows<const std::int32_t> sums, std::int64_t rows, std::int64_t columns,
                            const Dequantizer& dequantizer);
};

const QuantizedKernels& quantized_kernels();

}  // namespace smelt::backends::cpu

#pragma once

#include <optional>

#include "backends/cpu/formula.hpp"
#include "backends/cpu/simd/quantized.hpp"

namespace smelt::backends::cpu {

/// Takes a Min with a constant, or a Max, or a Min of such a Max, off instruction `id`, and returns their bounds.
Extremes peel_clamp(const ir::Body& body, int& id);

/// The last steps of a formula, if they quantise floats to bytes with one scale and one zero point.
class Quantization {
 public:
  static std::optional<Quantization> of(const Site& site, const ir::Node& node, const Formula& formula,
                                        const View& output);

  /// The instruction that gives the floats.
  int source() const { return source_; }
  std::size_t scratch_bytes() const { return std::max(scale_.scratch_bytes(), zero_.scratch_bytes()); }
  Quantizer read(const Memory& memory) const;

 private:
  Quantization(int source, Table scale, Table zero, Extremes range);

  int source_;
  Table scale_;
  Table zero_;
  Extremes range_;
};

}  // namespace smelt::backends::cpu

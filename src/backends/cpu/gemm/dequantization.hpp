#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/formula.hpp"
#include "backends/cpu/gemm/blocks.hpp"
#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/simd/quantized.hpp"

namespace smelt::backends::cpu {

/// The first steps of a quantised product's epilogue: its zero points, scales, bias and clamp. What they take from each
/// channel is tabulated at the start of a run, so that a block of sums then needs one pass.
class Dequantization {
 public:
  /// Nothing if the epilogue starts otherwise. Sums that are planar have a row for each channel.
  static std::optional<Dequantization> of(const Site& site, const ir::Node& anchor, std::size_t batch_rank,
                                          bool is_planar);

  /// The epilogue's instruction that these steps end with.
  int result() const { return result_; }
  std::int64_t table_bytes() const { return std::ssize(tables_) * table_step(); }
  std::size_t scratch_bytes() const;
  /// The tables are the memory's staged bytes, here and in `run`.
  void tabulate(const Memory& memory) const;
  /// The block must lie in one group.
  void run(const Memory& memory, const Blocks::Block& block, Rows<float> to, Rows<const std::int32_t> sums) const;

 private:
  enum Term : std::uint8_t { Base, Unit, Shift, Scale, Bias };

  std::int64_t table_step() const { return round_up(channels_ * 4, 64); }

  const QuantizedKernels* kernels_ = &quantized_kernels();
  bool is_planar_ = false;
  int result_ = 0;
  std::int64_t channels_ = 0;
  std::vector<Table> tables_;  ///< By term.
  Extremes range_{};
  /// What a zero point in the weights multiplies.
  std::optional<MatrixView> totals_;
  std::int64_t group_channels_ = 0;
  std::int64_t group_step_ = 0;
};

}  // namespace smelt::backends::cpu

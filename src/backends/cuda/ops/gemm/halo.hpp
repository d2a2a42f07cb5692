#pragma once

#include <string>

#include "backends/cuda/codegen/kernel_writer.hpp"

namespace smelt::backends::cuda {

/// A convolution of stride 1 whose rows are counted through squares of 8 x 8 pixels. A square's input is loaded once,
/// with its halo, where windows would load it once for each tap.
class Halo {
 public:
  static constexpr int kMostPixels = 256;

  Halo(ir::Shape result, Dims taps, Dims dilations);

  // The size of a square's input.
  int pitch() const { return side(1); }
  int lines() const { return side(0); }
  /// Pixels past the image's edge included.
  ir::Expr rows() const { return ir::product(squares_) * 64; }
  /// The output's index, held inside the image.
  ir::Index output(const ir::Expr& row, const ir::Expr& column) const;
  /// How far the row's pixel lies from the last line and the last column: negative past them.
  ir::Index margins(const ir::Expr& row) const;

  /// The members that tell hopper_gemm.cuh where each tap reads.
  std::string geometry() const;
  static std::string geometry_of_plain_rows();
  /// The body of the hook that loads the square at `row`.
  std::string load_input(KernelWriter& writer, ir::ValueId input, const ir::Shape& pads, int channels) const;
  /// Completes `call` so that it moves 16 rows of a tensor in the output's shape.
  std::string move_chunk(KernelWriter& writer, const char* call, const Operand& tensor, int channels) const;

 private:
  int side(std::size_t axis) const { return static_cast<int>(8 + (taps_[axis] - 1) * dilations_[axis]); }
  /// The image, y and x of a row.
  ir::Index pixel(const ir::Expr& row) const;

  ir::Shape result_;
  ir::Shape squares_;
  Dims taps_;
  Dims dilations_;
};

}  // namespace smelt::backends::cuda

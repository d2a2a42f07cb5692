#include "backends/cuda/ops/gemm/halo.hpp"

#include <utility>

#include "backends/cuda/codegen/code.hpp"
#include "base/fail.hpp"

namespace smelt::backends::cuda {
namespace {

using ir::Expr;

std::string image_map(KernelWriter& writer, const Operand& tensor, const ir::Shape& shape, int channels, int width,
                      int height) {
  return writer.tensor_map({tensor.base,
                            tensor.dtype,
                            {shape[1], shape[3], shape[2], shape[0]},
                            {tensor.strides[3], tensor.strides[2], tensor.strides[0]},
                            channels,
                            width,
                            height});
}

std::string finish_call(Code& code, const std::string& start, const ir::Index& coords) {
  std::string list;
  for (const Expr& coord : coords) list += ", " + code.index(coord);
  return "using I = int;\n" + code.text() + start + list + ");\n";
}

}  // namespace

Halo::Halo(ir::Shape result, Dims taps, Dims dilations)
    : result_(std::move(result)),
      squares_{result_[0], ir::ceil_div(result_[2], 8), ir::ceil_div(result_[3], 8)},
      taps_(std::move(taps)),
      dilations_(std::move(dilations)) {}

ir::Index Halo::pixel(const Expr& row) const {
  const ir::Index square = ir::unflatten(row / 64, squares_);
  return {square[0], square[1] * 8 + row / 8 % 8, square[2] * 8 + row % 8};
}

ir::Index Halo::output(const Expr& row, const Expr& column) const {
  const ir::Index at = pixel(row);
  return {at[0], column, min(at[1], result_[2] - 1), min(at[2], result_[3] - 1)};
}

ir::Index Halo::margins(const Expr& row) const {
  const ir::Index at = pixel(row);
  return {result_[2] - 1 - at[1], result_[3] - 1 - at[2]};
}

std::string Halo::geometry() const {
  return fmt::format(
      "static constexpr int kTaps = {}, kSlabPitch = {}, kSlabLines = {};\n"
      "static SMELT_DEVICE constexpr int tap_start(int tap) {{ return tap / {} * {} + tap % {} * {}; }}\n",
      taps_[0] * taps_[1], pitch(), lines(), taps_[1], dilations_[0] * pitch(), taps_[1], dilations_[1]);
}

std::string Halo::geometry_of_plain_rows() { return Halo({1, 1, 8, 8}, {1, 1}, {1, 1}).geometry(); }

// A tile's last squares may lie past the last image, where the TMA reads zeros and writes nothing.
std::string Halo::load_input(KernelWriter& writer, ir::ValueId input, const ir::Shape& pads, int channels) const {
  Code code(writer);
  const std::string map =
      image_map(writer, writer.operand(input), writer.lowering().graph().shape(input), channels, pitch(), lines());
  const ir::Index at = pixel(code.coordinate("u32(row) / 64", ir::product(squares_) + 8) * 64);
  return finish_call(code, fmt::format("tma_load(to, full, {}, step * {}", map, channels),
                     {at[2] - pads[1], at[1] - pads[0], at[0]});
}

std::string Halo::move_chunk(KernelWriter& writer, const char* call, const Operand& tensor, int channels) const {
  Code code(writer);
  const std::string map = image_map(writer, tensor, result_, channels, 8, 2);
  const ir::Index at = pixel(code.coordinate("u32(row) / 16", ir::product(squares_) * 4 + 32) * 16);
  return finish_call(code, fmt::format("{}, {}, column", call, map), {at[2], at[1], at[0]});
}

}  // namespace smelt::backends::cuda

// ONNX Runtime's weights of a few bits, which have a scale for each block.
#include "ir/packed_weights.hpp"
#include <algorithm>
#include "onnx/ops/compose.hpp"
#include "onnx/ops/linear.hpp"
#include "onnx/ops/packed_weights.hpp"
#include "onnx/regions.hpp"
#include "onnx/registry.hpp"
#include "onnx/tensors.hpp"
#include "onnx/usage.hpp"

namespace smelt::onnx {
namespace {

// The field at `at` of a tensor of bytes in which fields of `bits` are packed along the last axis, from the low end.
Scalar unpacked(BodyBuilder& b, ValueId bytes, Index at, std::int64_t bits) {
  const Expr position = at.back();
  at.back() = position / (8 / bits);
  return apply(Op::ShiftRight, b.load(bytes, at), b.index(position % (8 / bits) * bits)) & b.integer((1 << bits) - 1);
}

std::int64_t bits_attribute(const Context& c) {
  const std::int64_t bits = c.int_attribute("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) c.unsupported("weights of {} bits are not supported: use 2, 4 or 8", bits);
  return bits;
}

std::int64_t block_size_attribute(const Context& c, std::optional<std::int64_t> fallback = {}) {
  const std::int64_t size = c.int_attribute("block_size", fallback);
  if (size <= 0 || size % 4 != 0) c.reject("block_size is {}, but must be a power of 2", size);
  return size;
}

ValueId laid_out(Context& c, ValueId value, const Shape& shape, std::string_view what) {
  c.require_equal(product(c.shape(value)), product(shape), fmt::format("the element count of {}", what));
  return c.reshape(value, shape);
}

ValueId times_packed(Context& c) {
  const std::int64_t bits = bits_attribute(c);
  const std::int64_t block_size = block_size_attribute(c);
  const Expr depth = c.as_size(c.int_attribute("K"), "K");
  const Expr columns = c.as_size(c.int_attribute("N"), "N");
  const Expr blocks = ceil_div(depth, block_size);
  const ValueId a = c.float_input(0);
  const ValueId packed = laid_out(c, c.integer_input(1), {columns, blocks * block_size * bits / 8}, "the weights");
  const ValueId scales = laid_out(c, c.float_input(2), {columns, blocks}, "the scales");
  std::optional<ValueId> zeros = c.optional_input(3);
  const bool zeros_are_packed = zeros && is_integer(c.dtype(*zeros));
  if (zeros) {
    zeros = laid_out(c, *zeros, {columns, zeros_are_packed ? ceil_div(blocks * bits, 8) : blocks}, "the zero points");
  }
  const std::optional<ValueId> groups = c.optional_input(4);
  if (groups) {
    c.expect_rank(c.integer_input(4), 1, "g_idx");
    c.require(c.shape(*groups)[0] - depth, "g_idx is shorter than K");
  }
  if (bits != 2 && !groups && (!zeros || zeros_are_packed) && c.dtype(packed) == DType::U8 &&
      c.dtype(scales) != DType::F64) {
    ir::PackedWeights form{
        c.reshape(packed, {columns, blocks, block_size * bits / 8}), scales, {}, static_cast<int>(bits)};
    if (zeros) {
      form.zero_points = c.map(DType::U8, {columns, blocks},
                               [&](BodyBuilder& b, const Index& at) { return unpacked(b, *zeros, at, bits); });
    }
    return broadcast_matmul(c, a, ir::unpack(c, form, depth, c.dtype(a)));
  }
  // A column's weights lie together, as they do in the packed tensor.
  const ValueId weights = c.map(c.dtype(a), {columns, depth}, [&](BodyBuilder& b, const Index& at) {
    const Index block = {at[0], groups ? checked_position(b, b.load(*groups, {at[1]}), blocks, "g_idx is out of range")
                                       : at[1] / block_size};
    Scalar zero = b.integer(1 << (bits - 1));
    if (zeros) zero = zeros_are_packed ? unpacked(b, *zeros, block, bits) : b.load(*zeros, block);
    const Scalar steps = cast(unpacked(b, packed, at, bits), DType::F32) - cast(zero, DType::F32);
    return steps * cast(b.load(scales, block), DType::F32);
  });
  return broadcast_matmul(c, a, transpose_matrices(c, weights));
}

// Weights with no element stand for a projection that is left out.
ValueId times_omitted(Context& c) {
  dismiss(c, {"bits", "block_size"});
  dismiss_inputs(c, {2, 3, 4});
  const ValueId a = c.float_input(0);
  c.expect_rank(a, 1, INT32_MAX, "the first factor");
  c.require_equal(c.shape(a).back(), c.int_attribute("K"), "the last size of the first factor");
  return c.filled(c.dtype(a), with(c.shape(a), c.rank(a) - 1, c.as_size(c.int_attribute("N"), "N")), 0);
}

ValueId matmul_nbits(Context& c) {
  refuse_feature(c, "a layout of the weights for one kind of GPU", {}, {"weight_prepacked"});
  dismiss(c, {"accuracy_level"});  // The least that will do.
  const Values product_or_zeros = add_if(
      c, c.scalar(min(product(c.shape(c.input(1))), 1), DType::Bool),
      [](Context& inner) { return Values{times_packed(inner)}; },
      [](Context& inner) { return Values{times_omitted(inner)}; });
  return add_optional(c, product_or_zeros.front(), c.optional_input(5));
}

// What each code of bitsandbytes' FP4 and NF4 stands for.
std::vector<double> four_bit_values(const Context& c) {
  const std::int64_t type = c.int_attribute("quant_type");
  if (type == 1) {
    return {-1,           -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.184773430, -0.0910500363, 0,
            0.0795802996, 0.160930201,  0.246112302,  0.337915242,  0.440709829,  0.562617004,  0.722956836,   1};
  }
  if (type != 0) c.reject("quant_type is {}, but must be 0 or 1", type);
  std::vector<double> values;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0., 0.0625, 8., 12., 4., 6., 2., 3.}) values.push_back(sign * twelfths / 12);
  }
  return values;
}

ValueId matmul_bnb4(Context& c) {
  dismiss(c, {"training_mode"});  // It concerns the gradient.
  const std::int64_t block_size = block_size_attribute(c);
  const Shape shape = {c.as_size(c.int_attribute("N"), "N"), c.as_size(c.int_attribute("K"), "K")};
  const ValueId a = c.float_input(0);
  const ValueId packed = laid_out(c, c.integer_input(1), {ceil_div(product(shape), 2)}, "the weights");
  const ValueId scales = laid_out(c, c.float_input(2), {ceil_div(product(shape), block_size)}, "absmax");
  const ValueId values = c.constant(float_tensor({16}, four_bit_values(c)));
  const ValueId weights = c.map(c.dtype(a), shape, [&](BodyBuilder& b, const Index& at) {
    const Expr position = flatten(at, shape);
    // The high half of a byte comes first.
    const Scalar code = unpacked(b, packed, {position + 1 - position % 2 * 2}, 4);
    return b.load(values, {b.as_index(code)}) * cast(b.load(scales, {position / block_size}), DType::F32);
  });
  return broadcast_matmul(c, a, c.flag("transB", true) ? transpose_matrices(c, weights) : weights);
}

// Smaller constants are folded into floats anyway.
constexpr std::int64_t kMostUnpackedElements = 4096;

bool is_nibble(DType dtype) { return dtype == DType::U4 || dtype == DType::I4; }

/// What turns an element's bits into a code with no sign, if it is combined with them by exclusive or.
unsigned sign_bit_of(DType dtype) { return is_signed_integer(dtype) ? 1U << (bits_of(dtype) - 1) : 0; }

/// The elements as codes with no sign, in rows of `row_bytes`. The rows are the matrix's own, or else its columns.
Tensor rows_of_codes(const Tensor& matrix, bool by_columns, std::int64_t row_bytes, int bits) {
  constexpr std::int64_t kTile = 64;
  const std::int64_t width = matrix.shape().back();
  const std::int64_t height = matrix.element_count() / width;
  const std::int64_t rows = by_columns ? width : height;
  const std::int64_t length = by_columns ? height : width;
  const std::int64_t stride = by_columns ? width : 1;
  const unsigned sign = sign_bit_of(matrix.dtype());
  const unsigned mask = (1U << bits_of(matrix.dtype())) - 1;
  Tensor codes(DType::U8, {rows, row_bytes});
  std::ranges::fill(codes.elements<std::uint8_t>(), 0);
  for (std::int64_t first = 0; first < length; first += by_columns ? kTile : length) {
    const std::int64_t end = by_columns ? std::min(first + kTile, length) : length;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::uint8_t* from = static_cast<const std::uint8_t*>(matrix.data()) + (by_columns ? row : row * width);
      std::uint8_t* to = static_cast<std::uint8_t*>(codes.data()) + row * row_bytes;
      for (std::int64_t k = first; k < end; ++k) {
        to[k * bits >> 3] |= static_cast<std::uint8_t>(((from[k * stride] ^ sign) & mask) << (k * bits & 7));
      }
    }
  }
  return codes;
}

/// A large constant of a 4-bit type, with two codes in each byte of its last axis.
std::optional<ValueId> in_half_the_bytes(Context& c, ValueId table) {
  const std::optional<Tensor> tensor = is_nibble(c.dtype(table)) ? c.known_tensor(table) : std::nullopt;
  if (!tensor || tensor->element_count() <= kMostUnpackedElements) return std::nullopt;
  Dims shape = tensor->shape();
  shape.back() = (shape.back() + 1) / 2;
  return c.constant(rows_of_codes(*tensor, /*by_columns=*/false, shape.back(), 4).reshaped(shape));
}

ValueId gather_block_quantized(Context& c) {
  const ValueId data = c.input(0);
  const bool holds_floats = is_float(c.dtype(data));
  const ValueId indices = c.integer_input(1);
  const int gathered = c.axis(c.int_attribute("gather_axis", 0), c.rank(data));
  const int blocked = c.axis(c.int_attribute("quantize_axis", 1), c.rank(data));
  const bool is_one_block = holds_floats && c.int_attribute("block_size", 128) == 0;
  const Expr block_size = is_one_block ? max(nth(c.shape(data), blocked), 1) : block_size_attribute(c, 128);
  const bool is_packed = c.dtype(data) == DType::U8;
  if (!is_packed) dismiss(c, {"bits"});  // The type says it.
  const std::int64_t bits = is_packed ? bits_attribute(c) : 8;
  Shape whole = c.shape(data);
  whole.back() *= 8 / bits;
  const Shape blocks = with(whole, blocked, ceil_div(nth(whole, blocked), block_size));
  const ValueId scales = holds_floats ? c.float_input(2) : c.conform(c.float_input(2), blocks, "the scales");
  c.expect_broadcast(scales, blocks, "the scales");
  std::optional<ValueId> zeros = holds_floats ? std::nullopt : c.optional_input(3);
  if (zeros) {
    zeros = c.conform(*zeros, with(blocks, c.rank(data) - 1, ceil_div(blocks.back() * bits, 8)), "the zero points");
  }
  const int end = gathered + c.rank(indices);
  const Shape shape = joined(joined(part(whole, 0, gathered), c.shape(indices)), part(whole, gathered + 1));
  c.require(nth(whole, gathered) - 1, "its table is empty");
  const std::optional<ValueId> halved = in_half_the_bytes(c, data);
  return c.map(c.dtype(scales), shape, [&](BodyBuilder& b, const Index& at) {
    // Unlike Gather, it gives zeros for an index that is out of range.
    const Scalar rows = b.index(nth(whole, gathered));
    const Scalar given = cast(b.load(indices, part(at, gathered, end)), DType::I64);
    const Scalar is_inside = (given >= -rows) & (given < rows);
    const Expr row = b.as_index(select(is_inside, select(given < b.integer(0), given + rows, given), b.integer(0)));
    const Index source = joined(joined(part(at, 0, gathered), {row}), part(at, end));
    const Index block = with(source, blocked, nth(source, blocked) / block_size);
    const auto field = [&](ValueId x, const Index& place) {
      return is_packed ? unpacked(b, x, place, bits) : b.load(x, place);
    };
    const Scalar code =
        halved ? unpacked(b, *halved, source, 4) - b.integer(sign_bit_of(c.dtype(data))) : field(data, source);
    const Scalar zero = zeros ? field(*zeros, block) : like(code, is_packed ? 1 << (bits - 1) : 0);
    const Scalar scale = c.load_broadcast(b, scales, block, blocks);
    return select(is_inside, cast(code - zero, scale.type()) * scale, like(scale, 0));
  });
}

}  // namespace

std::optional<ValueId> dequantize_as_packed(Context& c, ValueId x, const Quantization& quantization, DType dtype) {
  const std::int64_t block_size = quantization.block_size;
  const DType stored = c.dtype(x);
  if (block_size <= 0 || block_size % 4 != 0 || c.rank(x) != 2 || !quantization.scale ||
      !(is_nibble(stored) || stored == DType::U8 || stored == DType::I8) || ir::register_type(dtype) != DType::F32) {
    return std::nullopt;
  }
  const std::optional<Tensor> matrix = c.known_tensor(x);
  const std::optional<Tensor> scales = c.known_tensor(*quantization.scale);
  const std::optional<Tensor> zeros = quantization.zero ? c.known_tensor(*quantization.zero) : std::nullopt;
  if (!matrix || matrix->element_count() <= kMostUnpackedElements || !scales || (quantization.zero && !zeros))
    return std::nullopt;
  const int axis = c.axis(quantization.axis, 2);
  const int bits = bits_of(stored);
  const std::int64_t depth = nth(matrix->shape(), axis);
  // One block of bytes has a scale for each channel, and so may be multiplied in integers.
  if (block_size > depth || (block_size == depth && bits == 8)) return std::nullopt;
  const std::int64_t columns = nth(matrix->shape(), 1 - axis);
  const std::int64_t blocks = (depth + block_size - 1) / block_size;
  const Dims of_parameters = axis == 0 ? Dims{blocks, columns} : Dims{columns, blocks};
  if (scales->shape() != of_parameters || ir::register_type(scales->dtype()) != DType::F32 ||
      bits_of(scales->dtype()) < 16 || (zeros && (zeros->shape() != of_parameters || zeros->dtype() != stored))) {
    return std::nullopt;
  }
  const std::int64_t block_bytes = block_size * bits / 8;
  ir::PackedWeights form{
      c.constant(
          rows_of_codes(*matrix, axis == 0, blocks * block_bytes, bits).reshaped({columns, blocks, block_bytes})),
      axis == 0 ? transpose_matrices(c, *quantization.scale) : *quantization.scale,
      {},
      bits};
  const Tensor points = zeros ? rows_of_codes(*zeros, axis == 0, blocks, 8) : Tensor(DType::U8, {columns, blocks});
  if (!zeros) std::ranges::fill(points.elements<std::uint8_t>(), sign_bit_of(stored));
  if (std::ranges::count(points.elements<std::uint8_t>(), 1 << (bits - 1)) != points.element_count())
    form.zero_points = c.constant(points);
  const ValueId weights = ir::unpack(c, form, depth, dtype);
  return axis == 0 ? weights : transpose_matrices(c, weights);
}

void add_packed_weight_ops(Registry& ops) {
  ops.add("com.microsoft.GatherBlockQuantized", gather_block_quantized);
  ops.add("com.microsoft.MatMulBnb4", matmul_bnb4);
  ops.add("com.microsoft.MatMulNBits", matmul_nbits);
}

}  // namespace smelt::onnx

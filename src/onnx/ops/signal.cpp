// Windows, Fourier transforms and mel filters.
#include <numbers>

#include "onnx/ops/axes.hpp"
#include "onnx/ops/scalars.hpp"
#include "onnx/registry.hpp"

namespace smelt::onnx {
namespace {

Scalar as_f64(BodyBuilder& b, const Expr& value) { return number_like(b.constant(DType::F64, 0), value); }

// The angle of `steps` out of `period` round the circle.
Scalar turn(BodyBuilder& b, const Expr& steps, const Expr& period) {
  return as_f64(b, steps) * (2 * std::numbers::pi) / as_f64(b, period);
}

Expr size_input(Context& c, int position, std::string_view what) {
  return c.as_size(c.integer(c.integer_input(position)), what);
}

std::function<ValueId(Context&)> cosine_window(double base, double first, double second) {
  return [=](Context& c) {
    const Expr size = size_input(c, 0, "its size");
    const DType dtype = c.dtype_attribute("output_datatype", DType::F32);
    return c.map(dtype, {size}, [&](BodyBuilder& b, const Index& at) {
      const Scalar angle = turn(b, at[0], c.flag("periodic", true) ? size : size - 1);
      return cast(apply(Op::Cos, angle * 2.0) * second - apply(Op::Cos, angle) * first + base, dtype);
    });
  };
}

struct Transform {
  Expr length;
  bool is_inverse = false;
  bool is_one_sided = false;
};

// The factors of a fixed length, each of which is one pass. Any other length takes a single pass.
Shape radices_of(const Expr& length) {
  constexpr std::int64_t kLargestRadix = 16;
  if (!length.is_constant()) return {length};
  Shape radices;
  std::int64_t left = length.constant();
  for (std::int64_t radix = kLargestRadix; radix > 1; --radix) {
    for (; left % radix == 0; left /= radix) radices.emplace_back(radix);
  }
  if (left > 1 || radices.empty()) radices.emplace_back(left);
  return radices;
}

// One pass of Stockham's transform. x is [..., done, left, parts]: the transforms of length `done` of every `left`th
// sample. The result has the first `bins` of the transforms that are `radix` times as long.
ValueId fourier_pass(Context& c, ValueId x, ValueId circle, const Expr& radix, const Expr& bins, int parts) {
  const Shape from = c.shape(x);
  const int axis = c.rank(x) - 3;
  const Expr done = nth(from, axis);
  const Expr left = nth(from, axis + 1) == radix ? 1 : nth(from, axis + 1) / radix;
  const Shape shape = joined(part(from, 0, axis), {bins, left, parts});
  return c.reduce(DType::F64, shape, {radix}, [&](BodyBuilder& b, const Index& at, const Index& term) {
    const Expr& bin = nth(at, axis);
    const Expr& component = at.back();
    const Expr phase = bin * term[0] % (done * radix) * left;
    const auto sample = [&](int entry) {
      return b.load(x, joined(part(at, 0, axis), {bin % done, nth(at, axis + 1) + term[0] * left, entry}));
    };
    const Scalar of_real = sample(0) * b.load(circle, {phase, component});
    if (from.back() == 1) return sum(of_real);
    return sum(of_real + sample(1) * b.load(circle, {phase, 1 - component}) * as_f64(b, 2 * component - 1));
  });
}

// Transforms the last axis but one, in doubles. The last axis holds the real and any imaginary part.
ValueId fourier(Context& c, ValueId x, const Transform& transform) {
  const Expr& length = transform.length;
  const Shape from = c.shape(x);
  const int axis = c.rank(x) - 2;
  const Shape batch = part(from, 0, axis);
  c.require(min(from.back() - 1, 2 - from.back()), "the last dimension is {}, but must be 1 or 2", {from.back()});
  c.require(length - 1, "the transform's length must be positive");
  const ValueId circle = c.map(DType::F64, {length, 2}, [&](BodyBuilder& b, const Index& at) {
    const Scalar angle = turn(b, at[0], length) * (transform.is_inverse ? 1.0 : -1.0);
    return select(b.non_negative(at[1] - 1), apply(Op::Sin, angle), apply(Op::Cos, angle));
  });
  const bool gives_real = transform.is_inverse && transform.is_one_sided;
  const Expr half = length / 2 + 1;
  const Expr given = gives_real ? min(nth(from, axis), half) : nth(from, axis);
  ValueId y =
      c.map(DType::F64, joined(batch, {1, length, from.back() == 1 ? 1 : 2}), [&](BodyBuilder& b, const Index& at) {
        const Expr& place = nth(at, axis + 1);
        const Scalar is_given = b.in_range(place, given) & b.in_range(at.back(), from.back());
        Scalar sample = cast(b.load(x, joined(part(at, 0, axis), {place, at.back()}), is_given), DType::F64);
        // Each frequency stands for its mirror image too, except those that are their own.
        if (gives_real) sample = sample * as_f64(b, 2 - is_equal(2 * place % length, 0));
        return sample;
      });
  const Shape radices = radices_of(length);
  for (const Expr& radix : part(radices, 0, static_cast<int>(radices.size()) - 1)) {
    y = fourier_pass(c, y, circle, radix, nth(c.shape(y), axis) * radix, 2);
  }
  const Expr bins = transform.is_one_sided && !transform.is_inverse ? half : length;
  y = fourier_pass(c, y, circle, radices.back(), bins, gives_real ? 1 : 2);
  return c.map(c.dtype(x), joined(batch, {bins, c.shape(y).back()}), [&](BodyBuilder& b, const Index& at) {
    const Scalar total = b.load(y, joined(part(at, 0, axis + 1), {0, at.back()}));
    return cast(transform.is_inverse ? total / as_f64(b, length) : total, c.dtype(x));
  });
}

ValueId dft(Context& c) {
  const ValueId x = c.float_input(0);
  const int rank = c.rank(x);
  c.expect_rank(x, 2, INT32_MAX, "the input");
  const int axis =
      c.has_input(2) ? c.axes_input(2, rank).at(0) : c.axis(c.int_attribute("axis", c.opset() < 20 ? 1 : -2), rank);
  if (axis == rank - 1) c.reject("its axis cannot be the last, which holds the real and imaginary parts");
  Transform transform{nth(c.shape(x), axis), c.flag("inverse"), c.flag("onesided")};
  if (transform.is_inverse && transform.is_one_sided) transform.length = max(2 * transform.length - 2, 0);
  if (c.has_input(1)) transform.length = size_input(c, 1, "dft_length");
  return move_axis(c, fourier(c, move_axis(c, x, axis, rank - 2), transform), rank - 2, axis);
}

ValueId stft(Context& c) {
  ValueId signal = c.float_input(0);
  c.expect_rank(signal, 2, 3, "the signal");
  if (c.rank(signal) == 2) signal = c.reshape(signal, joined(c.shape(signal), {1}));
  const Shape from = c.shape(signal);
  const Expr step = size_input(c, 1, "frame_step");
  c.require(step - 1, "frame_step must be positive");
  const Expr length = c.has_input(2)   ? product(c.shape(c.input(2)))
                      : c.has_input(3) ? size_input(c, 3, "frame_length")
                                       : from[1];
  if (c.has_input(2) && c.has_input(3)) c.require_equal(size_input(c, 3, "frame_length"), length, "frame_length");
  const auto window = c.has_input(2) ? std::optional(c.conform(c.input(2), {length}, "the window")) : std::nullopt;
  const Expr count = c.as_size((from[1] - length) / step + 1, "the number of frames");
  const ValueId frames =
      c.map(c.dtype(signal), {from[0], count, length, from[2]}, [&](BodyBuilder& b, const Index& at) {
        const Scalar sample = b.load(signal, {at[0], at[1] * step + at[2], at[3]});
        return window ? sample * cast(b.load(*window, {at[2]}), sample.type()) : sample;
      });
  return fourier(c, frames, {length, false, c.flag("onesided", true)});
}

ValueId mel_weight_matrix(Context& c) {
  const Expr bands = size_input(c, 0, "num_mel_bins");
  const Expr length = size_input(c, 1, "dft_length");
  const DType dtype = c.dtype_attribute("output_datatype", DType::F32);
  return c.map(dtype, {length / 2 + 1, bands}, [&](BodyBuilder& b, const Index& at) {
    const auto setting = [&](int position) { return cast(c.load_single(b, c.input(position)), DType::F64); };
    // The mel scale, without its constant factor.
    const Scalar low = log(setting(3) / 700.0 + 1.0);
    const Scalar spacing = (log(setting(4) / 700.0 + 1.0) - low) / as_f64(b, bands + 2);
    const auto edge = [&](int offset) {
      const Scalar hertz = (exp(low + as_f64(b, at[1] + offset) * spacing) - 1.0) * 700.0;
      return floor(hertz * as_f64(b, length + 1) / setting(2));
    };
    const Scalar bin = as_f64(b, at[0]);
    const Scalar slope =
        select(bin < edge(1), (bin - edge(0)) / (edge(1) - edge(0)), (edge(2) - bin) / (edge(2) - edge(1)));
    return cast(select(equal(bin, edge(1)), like(bin, 1), max(slope, like(bin, 0))), dtype);
  });
}

}  // namespace

void add_signal_ops(Registry& ops) {
  ops.add("BlackmanWindow", cosine_window(0.42, 0.5, 0.08));
  ops.add("DFT", dft);
  ops.add("HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0));
  ops.add("HannWindow", cosine_window(0.5, 0.5, 0));
  ops.add("MelWeightMatrix", mel_weight_matrix);
  ops.add("STFT", stft);
}

}  // namespace smelt::onnx

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "ir/weight_kinds.hpp"
#include "reference/primitives.hpp"

namespace smelt::reference {
namespace {

// Sums are kept in double, or in unsigned integers, which wrap just as signed ones must.
template <class T>
constexpr DType kSumType = std::is_floating_point_v<T> ? DType::F64 : DType::U64;

std::int64_t from_end(const Dims& shape, std::size_t place) { return shape[shape.size() - place]; }

// Each element starts at the bias of its place along `axis`.
template <class T>
Tensor initial_sums(const Call& call, const ir::Anchor& anchor, std::size_t axis) {
  Tensor sums(kSumType<T>, call.shape);
  const std::span<T> elements = sums.elements<T>();
  std::ranges::fill(elements, T{0});
  if (!anchor.has_bias || elements.empty()) return sums;
  const Tensor bias = converted(call.inputs[2], kSumType<T>);
  ensure(bias.element_count() == call.shape[axis], "a bias has one element for each channel");
  const Dims inner(call.shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, call.shape.end());
  const auto run = static_cast<std::size_t>(element_count(inner));
  const std::span<const T> biases = bias.elements<const T>();
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = biases[i / run % biases.size()];
  return sums;
}

Tensor finish(const Call& call, const ir::Anchor& anchor, const Tensor& sums) {
  if (!anchor.epilogue.empty()) return evaluate_body(call, anchor.epilogue, {}, &sums);
  const bool is_signed = is_signed_integer(call.inputs[0].dtype());
  return converted(is_signed ? Tensor(DType::I64, sums.shape(), sums.storage()) : sums, call.dtype);
}

// Adds a times b to `sums`. With `transposed`, b is [batch..., N, K].
template <class T>
void multiply_into(const Tensor& sums, const Tensor& left, const Tensor& right, bool transposed = false) {
  const Tensor a = converted(left, kSumType<T>);
  const Tensor b = converted(right, kSumType<T>);
  const std::int64_t m = from_end(sums.shape(), 2);
  const std::int64_t n = from_end(sums.shape(), 1);
  const std::int64_t k = from_end(a.shape(), 1);
  if (sums.element_count() == 0) return;
  const std::int64_t rows = sums.element_count() / n;
  const bool batched = b.shape().size() > 2;
  ensure(a.element_count() == rows * k && b.element_count() == (batched ? rows / m : 1) * k * n,
         "the factors of a matrix product fit each other");
  const std::int64_t k_stride = transposed ? 1 : n;
  const std::int64_t n_stride = transposed ? k : 1;
  for (std::int64_t row = 0; row < rows; ++row) {
    const T* a_row = static_cast<const T*>(a.data()) + row * k;
    const T* matrix = static_cast<const T*>(b.data()) + (batched ? row / m * k * n : 0);
    T* out = static_cast<T*>(sums.data()) + row * n;
    for (std::int64_t i = 0; i < k; ++i) {
      for (std::int64_t j = 0; j < n; ++j) out[j] += a_row[i] * matrix[i * k_stride + j * n_stride];
    }
  }
}

template <class T>
Tensor multiply(const Call& call, const ir::MatMul& matmul) {
  Tensor sums = initial_sums<T>(call, matmul, call.shape.size() - 1);
  multiply_into<T>(sums, call.inputs[0], call.inputs[1]);
  return sums;
}

Dims spatial(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

constexpr std::int64_t kPadding = -1;

struct Link {
  std::int64_t input;
  std::int64_t output;
};

// The pairs of positions, within one channel each, that `tap` joins.
std::vector<Link> links_of(const Call& call, const ir::Conv& conv, const Dims& tap) {
  const Dims pads = ir::evaluate(conv.pads, call.symbols);
  Dims coarse = spatial(call.shape);
  Dims fine = spatial(call.inputs[0].shape());
  if (conv.transposed) std::swap(coarse, fine);
  std::vector<Link> links;
  Dims at(coarse.size());
  for (std::int64_t i = 0, count = element_count(coarse); i < count; ++i, next_index(at, coarse)) {
    std::int64_t position = 0;
    bool inside = true;
    for (std::size_t axis = 0; inside && axis < at.size(); ++axis) {
      const std::int64_t place = at[axis] * conv.strides[axis] + tap[axis] * conv.dilations[axis] - pads[axis];
      inside = place >= 0 && place < fine[axis];
      position = position * fine[axis] + place;
    }
    if (inside) links.push_back(conv.transposed ? Link{i, position} : Link{position, i});
    if (!inside && !conv.transposed) links.push_back({kPadding, i});
  }
  return links;
}

template <class T>
Tensor convolve(const Call& call, const ir::Conv& conv) {
  Tensor sums = initial_sums<T>(call, conv, 1);
  const Tensor x = converted(call.inputs[0], kSumType<T>);
  const Tensor w = converted(call.inputs[1], kSumType<T>);
  const std::int64_t ins = x.shape()[1] / conv.groups;  // for each group
  const std::int64_t outs = call.shape[1] / conv.groups;
  const Dims kernel = spatial(w.shape());
  const std::int64_t taps = element_count(kernel);
  ensure(x.shape()[0] == call.shape[0] && w.element_count() == conv.groups * ins * outs * taps,
         "the input and the weights of a convolution fit each other");
  const std::int64_t in_area = element_count(spatial(x.shape()));
  const std::int64_t out_area = element_count(spatial(call.shape));

  Dims tap(kernel.size());
  for (std::int64_t t = 0; t < taps; ++t, next_index(tap, kernel)) {
    const std::vector<Link> links = links_of(call, conv, tap);
    for (std::int64_t slab = 0; slab < call.shape[0] * conv.groups; ++slab) {
      const std::int64_t first = slab % conv.groups * ins * outs * taps + t;
      for (std::int64_t out = 0; out < outs; ++out) {
        T* target = static_cast<T*>(sums.data()) + (slab * outs + out) * out_area;
        for (std::int64_t in = 0; in < ins; ++in) {
          const T* source = static_cast<const T*>(x.data()) + (slab * ins + in) * in_area;
          const std::int64_t place = first + (conv.transposed ? in * outs + out : out * ins + in) * taps;
          const T weight = static_cast<const T*>(w.data())[place];
          const ir::WeightKind kind = ir::weight_kind(conv, place);
          for (const Link& link : links)
            target[link.output] += ir::term_of(link.input == kPadding ? T{0} : source[link.input], weight, kind);
        }
      }
    }
  }
  return sums;
}

void softmax(std::span<double> row, const ir::Attention& attention) {
  const double peak = *std::ranges::max_element(row);
  if (attention.zero_masked_rows && peak == -std::numeric_limits<double>::infinity())
    return (void)std::ranges::fill(row, 0.0);
  double total = 0;
  for (double& score : row) total += score = std::exp(score - peak);
  for (double& score : row) score = attention.zero_nan_rows && std::isnan(total) ? 0 : score / total;
}

// Keys or values, with each head repeated for the queries' heads that it serves.
Tensor with_heads(const Tensor& grouped, std::int64_t heads) {
  Dims shape = grouped.shape();
  if (shape[1] == heads || shape[1] == 0) return grouped;
  const std::int64_t run = heads / shape[1];
  shape[1] = heads;
  const Tensor all(grouped.dtype(), shape);
  const auto bytes = static_cast<std::int64_t>(size_of(all.dtype())) * shape[2] * shape[3];
  for (std::int64_t head = 0; head < shape[0] * heads; ++head) {
    std::copy_n(static_cast<const std::byte*>(grouped.data()) + head / run * bytes, bytes,
                static_cast<std::byte*>(all.data()) + head * bytes);
  }
  return all;
}

}  // namespace

Tensor evaluate_primitive(const Call& call, const ir::MatMul& matmul) {
  const bool floats = is_float(call.inputs[0].dtype());
  return finish(call, matmul, floats ? multiply<double>(call, matmul) : multiply<std::uint64_t>(call, matmul));
}

Tensor evaluate_primitive(const Call& call, const ir::Conv& conv) {
  const bool floats = is_float(call.inputs[0].dtype());
  return finish(call, conv, floats ? convolve<double>(call, conv) : convolve<std::uint64_t>(call, conv));
}

Tensor evaluate_primitive(const Call& call, const ir::Attention& attention) {
  Call scoring = call;
  scoring.dtype = DType::F64;
  scoring.shape.back() = from_end(call.inputs[1].shape(), 2);
  Tensor scores = initial_sums<double>(scoring, {}, 0);
  multiply_into<double>(scores, call.inputs[0], with_heads(call.inputs[1], call.shape[1]), /*transposed=*/true);
  if (!attention.score.empty()) scores = evaluate_body(scoring, attention.score, {}, &scores);

  const std::span<double> all = scores.elements<double>();
  const auto length = static_cast<std::size_t>(scoring.shape.back());
  for (std::size_t start = 0; start < all.size(); start += length) {
    softmax(all.subspan(start, length), attention);
  }
  const Tensor sums = initial_sums<double>(call, {}, 0);
  multiply_into<double>(sums, scores, with_heads(call.inputs[2], call.shape[1]));
  return converted(sums, call.dtype);
}

}  // namespace smelt::reference

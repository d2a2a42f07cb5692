#include "backends/cpu/simd/matrix.hpp"

#include <algorithm>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/matrix.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {

// In finish.cpp, which is compiled with other options.
void finish(Rows<const float> sums, std::int64_t rows, std::int64_t columns, const Finish& f);

namespace {

using Kind = Activation::Kind;

// A tile's sums fill three quarters of the vector registers, of which AVX-512 and NEON have twice as many.
constexpr int kTileVectors = kHas32Registers ? 4 : 2;
constexpr std::int64_t kPanelColumns = kTileVectors * kLanes;
constexpr std::int64_t kLineFloats = 16;

constexpr std::int64_t kCachedLeft = 36 * 1024;
constexpr std::int64_t kShortestPart = 512;

// A sum's rounding error grows with its length, so a longer one is taken in parts.
constexpr std::int64_t kLongestSum = 16384;

/// Calls `add(begin, end)` for each part of a sum of `length` terms, and leaves the whole in `sums`.
template <std::int64_t kPart, int kRows, int kVectors, class Add>
HWY_INLINE void sum_in_parts(Floats (&sums)[kRows][kVectors], std::int64_t length, Add add) {
  float totals[kRows][kVectors * kLanes]{};
  for (std::int64_t begin = 0; begin < length; begin += kPart) {
    add(begin, std::min(begin + kPart, length));
    for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR {
      store(hn::Add(load(&totals[r][i]), sum), &totals[r][i]);
      sum = hn::Zero(kFloats);
    });
  }
  for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { sum = load(&totals[r][i]); });
}

/// One panel's product.
struct Strip {
  PanelProduct product;
  Finish finish;
  /// Otherwise the sums are stored as they are, and finished once the strip is done.
  bool finishes_in_registers;
  /// Weights come from main memory, so each tile fetches its share of the next panel.
  const char* ahead;
  std::int64_t ahead_step;
  std::int64_t piece_length;
};

template <int kRows, int kVectors, class T>
HWY_INLINE void prefetch_tile(Rows<T> tile) {
  SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
    SMELT_UNROLL for (int i = 0; i < kVectors * kLanes; i += kLineFloats) __builtin_prefetch(tile.at(r, i));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_tile(Floats (&sums)[kRows][kVectors], const Strip& strip, std::int64_t row) {
  const Finish& f = strip.finish;
  const auto add = [&](Rows<const float> addend) HWY_ATTR {
    for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { sum = hn::Add(sum, load(addend.at(r, i))); });
  };
  if (strip.finishes_in_registers) {
    if (f.bias.data != nullptr) add({f.bias.data, 0});
    if (f.before.data != nullptr) add(f.before.from(row, 0));
    if (f.activation.kind == Kind::Clamp) {
      for_each_sum(sums, [&](Floats& sum, int, int)
                             HWY_ATTR { sum = clamp(sum, all(f.activation.low), all(f.activation.high)); });
    }
  }
  const std::int64_t last = strip.product.columns - (kVectors - 1) * kLanes;
  const Rows<float> out = f.out.from(row, 0);
  if (last == kLanes) return for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { store(sum, out.at(r, i)); });
  for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR {
    i == (kVectors - 1) * kLanes ? store_first(sum, out.at(r, i), last) : store(sum, out.at(r, i));
  });
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Strip& strip, std::int64_t row) {
  const Finish& f = strip.finish;
  prefetch_tile<kRows, kVectors>(f.out.from(row, 0));
  if (f.before.data != nullptr) prefetch_tile<kRows, kVectors>(f.before.from(row, 0));
  if (f.after.data != nullptr) prefetch_tile<kRows, kVectors>(f.after.from(row, 0));

  Floats sums[kRows][kVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  const float* panel = strip.product.panels;
  const std::int64_t step = strip.product.step;
  const char* ahead = strip.ahead;
  const std::int64_t ahead_step = strip.ahead_step;
  const std::int64_t length = strip.piece_length;
  for (std::int64_t piece = 0; piece < strip.product.piece_count; ++piece) {
    const float* left[kRows];
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = strip.product.piece(piece, row + r);
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < length; ++k, panel += step) {
      __builtin_prefetch(ahead += ahead_step, 0, 2);
      Floats weights[kVectors];
      SMELT_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + v * kLanes);
      SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats factor = all(left[r][k]);
        SMELT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, weights[v], sums[r][v]);
      }
    }
  }
  strip.ahead = ahead;
  store_tile(sums, strip, row);
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_long_tile(const Strip& strip, std::int64_t row) {
  const PanelProduct& p = strip.product;
  Floats sums[kRows][kVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  sum_in_parts<1024>(sums, p.depth, [&](std::int64_t begin, std::int64_t end) HWY_ATTR __attribute__((always_inline)) {
    for (std::int64_t k = begin; k < end; ++k) {
      for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR {
        sum = hn::MulAdd(all(*p.left.at(row + r, k)), load(p.panels + k * p.step + i), sum);
      });
    }
  });
  store_tile(sums, strip, row);
}

bool is_long(const PanelProduct& product) { return product.depth > kLongestSum && product.pieces.data == nullptr; }

template <int kVectors>
void multiply_strip(Strip& strip) {
  if constexpr (kVectors > 1) {
    if (strip.product.columns <= (kVectors - 1) * kLanes) return multiply_strip<kVectors - 1>(strip);
  }
  const std::int64_t rows = strip.product.rows;
  std::int64_t row = 0;
  if (is_long(strip.product)) {
    for (; row + kTileRows <= rows; row += kTileRows) multiply_long_tile<kTileRows, kVectors>(strip, row);
    for (; row + 2 <= rows; row += 2) multiply_long_tile<2, kVectors>(strip, row);
    if (row < rows) multiply_long_tile<1, kVectors>(strip, row);
    return;
  }
  // A tile of few rows cannot hide the latency of its sums, so the last two are evened out.
  for (; rows - row >= kTileRows + 4 || rows - row == kTileRows; row += kTileRows)
    multiply_tile<6, kVectors>(strip, row);
  while (rows - row > 5 || rows - row == 4) multiply_tile<4, kVectors>(strip, std::exchange(row, row + 4));
  if (rows - row == 5) multiply_tile<5, kVectors>(strip, row);
  if (rows - row == 3) multiply_tile<3, kVectors>(strip, row);
  if (rows - row == 2) multiply_tile<2, kVectors>(strip, row);
  if (rows - row == 1) multiply_tile<1, kVectors>(strip, row);
}

bool is_plain(const Finish& f) {
  return f.activation.kind == Kind::None && f.scale == 1 && f.bias.data == nullptr && f.before.data == nullptr &&
         f.after.data == nullptr;
}

template <int kRows, int kPanels>
HWY_NOINLINE void stream_tile(const PanelProduct& product, Rows<float> out, std::int64_t column) {
  Floats sums[kRows][kPanels * kTileVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  const Rows<const float> left = product.left;
  Rows<const float> panels{product.panels + column * product.depth, kPanelColumns * product.depth};
  for (std::int64_t k = 0, depth = product.depth; k < depth; ++k, panels.data += kPanelColumns) {
#pragma GCC unroll 16
    for (int v = 0; v < kPanels * kTileVectors; ++v) {
      const Floats weights = load(panels.at(v / kTileVectors, v % kTileVectors * kLanes));
      SMELT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(all(*left.at(r, k)), weights, sums[r][v]);
    }
  }
  for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { store(sum, out.at(r, column + i)); });
}

// A core reads memory far faster as several streams than as one, so a few rows take several panels at once. Returns
// the columns that are done.
template <int kRows, int kPanels>
std::int64_t stream(const PanelProduct& product, Rows<float> out, std::int64_t column = 0) {
  for (; column + kPanels * kPanelColumns <= product.columns; column += kPanels * kPanelColumns) {
    stream_tile<kRows, kPanels>(product, out, column);
  }
  if constexpr (kPanels > 2) return stream<kRows, kPanels - 1>(product, out, column);
  return column;
}

// The product takes the panels' rows from `first_row` on, of `panel_depth`.
void multiply_panels(const PanelProduct& product, const Finish& f, std::int64_t first_column, std::int64_t first_row,
                     std::int64_t panel_depth) {
  const bool is_simple = f.activation.kind <= Kind::Clamp && f.scale == 1 && f.after.data == nullptr;
  const std::int64_t ahead_step =
      product.step != 0
          ? 0
          : std::min<std::int64_t>(ceil_div(kPanelColumns * sizeof(float), ceil_div(product.rows, kTileRows)),
                                   kLineFloats * sizeof(float));
  for (std::int64_t column = first_column; column < product.columns; column += kPanelColumns) {
    const std::int64_t columns = std::min(kPanelColumns, product.columns - column);
    const float* panel = product.panels + column * panel_depth + first_row * round_up(columns, kLanes);
    const void* next = panel + round_up(columns, kLanes) * panel_depth;
    Strip strip{product,
                f.from(0, column),
                is_simple && columns % kLanes == 0,
                static_cast<const char*>(next),
                ahead_step,
                product.depth / product.piece_count};
    strip.product.panels = panel;
    strip.product.columns = columns;
    if (product.step == 0) strip.product.step = round_up(columns, kLanes);
    multiply_strip<kTileVectors>(strip);
    if (!strip.finishes_in_registers && !is_plain(f)) {
      finish({strip.finish.out.data, f.out.step}, product.rows, columns, strip.finish);
    }
  }
}

void multiply(const PanelProduct& product, const Finish& f) {
  std::int64_t streamed = 0;
  if (product.rows <= 3 && product.step == 0 && product.pieces.data == nullptr && product.depth <= 4 * kLongestSum) {
    if (product.rows == 1) streamed = stream<1, 4>(product, f.out);
    if (product.rows == 2) streamed = stream<2, 3>(product, f.out);
    if (product.rows == 3) streamed = stream<3, 2>(product, f.out);
    if (!is_plain(f)) finish({f.out.data, f.out.step}, product.rows, streamed, f);
  }
  // A left factor that leaves the second-level cache is taken in parts of its depth, which add up in the result.
  const std::int64_t parts = std::min(product.rows * product.depth / kCachedLeft, product.depth / kShortestPart);
  if (parts < 2 || streamed > 0 || product.step != 0 || product.pieces.data != nullptr || f.scale != 1 ||
      f.after.data != nullptr || f.activation.kind > Kind::Clamp || product.columns % kLanes != 0 ||
      product.columns < 4 * kPanelColumns || is_long(product)) {
    return multiply_panels(product, f, streamed, 0, product.depth);
  }
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t first = product.depth * part / parts;
    PanelProduct some = product;
    some.left = product.left.from(0, first);
    some.depth = product.depth * (part + 1) / parts - first;
    Finish step{.out = f.out,
                .bias = part == 0 ? f.bias : Rows<const float>{},
                .before = part == 0 ? f.before : Rows<const float>{f.out.data, f.out.step}};
    if (part + 1 == parts) step.activation = f.activation;
    multiply_panels(some, step, 0, first, product.depth);
  }
}

template <int kRows, int kColumns>
HWY_NOINLINE void dot_tile(const PanelProduct& p, Rows<float> out, std::int64_t row, std::int64_t column,
                           std::int64_t length) {
  Floats sums[kRows][kColumns];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  for (std::int64_t piece = 0; piece < p.piece_count; ++piece) {
    const Rows<const float> right{p.panels + column * p.step + piece * length, p.step};
    const float* left[kRows];
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = p.piece(piece, row + r);
    const auto add = [&](std::int64_t k, auto read) HWY_ATTR __attribute__((always_inline)) {
      SMELT_UNROLL for (int c = 0; c < kColumns; ++c) {
        const Floats weights = read(right.at(c, k));
        SMELT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][c] = hn::MulAdd(read(left[r] + k), weights, sums[r][c]);
      }
    };
    const auto add_part = [&](std::int64_t k, std::int64_t end) HWY_ATTR __attribute__((always_inline)) {
      for (; k + kLanes <= end; k += kLanes) add(k, [](const float* from) HWY_ATTR { return load(from); });
      if (k < end) add(k, [&](const float* from) HWY_ATTR { return load_first(from, end - k); });
    };
    length > kLongestSum ? sum_in_parts<1024 * kLanes>(sums, length, add_part) : add_part(0, length);
  }
  for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR {
    *out.at(row + r, column + i / kLanes) = hn::GetLane(hn::SumOfLanes(kFloats, sum));
  });
}

template <int kColumns>
void dot_strip(const PanelProduct& p, Rows<float> out, std::int64_t column) {
  const std::int64_t length = p.depth / p.piece_count;
  std::int64_t row = 0;
  for (; row + 3 <= p.rows; row += 3) dot_tile<3, kColumns>(p, out, row, column, length);
  for (; row < p.rows; ++row) dot_tile<1, kColumns>(p, out, row, column, length);
}

void multiply_transposed(const PanelProduct& product, const Finish& f) {
  std::int64_t column = 0;
  for (; column + 4 <= product.columns; column += 4) dot_strip<4>(product, f.out, column);
  if (product.columns - column == 3) dot_strip<3>(product, f.out, column);
  if (product.columns - column == 2) dot_strip<2>(product, f.out, column);
  if (product.columns - column == 1) dot_strip<1>(product, f.out, column);
  if (!is_plain(f)) finish({f.out.data, f.out.step}, product.rows, product.columns, f);
}

constexpr float kNear2 = kWinogradNear * kWinogradNear;
constexpr float kFar2 = kWinogradFar * kWinogradFar;

HWY_INLINE Floats plus_times(Floats a, float factor, Floats b) { return hn::MulAdd(b, all(factor), a); }

// Six samples to their values at the points 0, near, -near, far, -far and infinity.
template <class Read, class Write>
HWY_INLINE void to_points(Read read, Write write) {
  const Floats d1 = read(1);
  const Floats d2 = read(2);
  const Floats d3 = read(3);
  const Floats d4 = read(4);
  write(0, plus_times(plus_times(d4, -kNear2 - kFar2, d2), kNear2 * kFar2, read(0)));
  const Floats near_even = plus_times(d4, -kFar2, d2);
  const Floats near_odd = plus_times(d3, -kFar2, d1);
  write(1, plus_times(near_even, kWinogradNear, near_odd));
  write(2, hn::NegMulAdd(near_odd, all(kWinogradNear), near_even));
  const Floats far_even = plus_times(d4, -kNear2, d2);
  const Floats far_odd = plus_times(d3, -kNear2, d1);
  write(3, plus_times(far_even, kWinogradFar, far_odd));
  write(4, hn::NegMulAdd(far_odd, all(kWinogradFar), far_even));
  write(5, plus_times(plus_times(read(5), -kNear2 - kFar2, d3), kNear2 * kFar2, d1));
}

template <class Read, class Write>
HWY_INLINE void from_points(Read read, Write write) {
  const Floats near_even = hn::Add(read(1), read(2));
  const Floats near_odd = hn::Sub(read(1), read(2));
  const Floats far_even = hn::Add(read(3), read(4));
  const Floats far_odd = hn::Sub(read(3), read(4));
  write(0, hn::Add(hn::Add(read(0), near_even), far_even));
  write(1, plus_times(hn::Mul(near_odd, all(kWinogradNear)), kWinogradFar, far_odd));
  write(2, plus_times(hn::Mul(near_even, all(kNear2)), kFar2, far_even));
  write(3, plus_times(plus_times(read(5), kNear2 * kWinogradNear, near_odd), kFar2 * kWinogradFar, far_odd));
}

float winograd_input(const std::array<const float*, kWinogradPoints>& pixels, std::int64_t channels,
                     Rows<float> points) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    Floats half[6][6];
    for (int y = 0; y < 6; ++y) {
      Floats row[6];
      Floats squares = hn::Zero(kFloats);
      SMELT_UNROLL for (int x = 0; x < 6; ++x) {
        row[x] = load(pixels[y * 6 + x] + c);
        squares = hn::MulAdd(row[x], row[x], squares);
      }
      total = hn::Add(total, squares);
      to_points([&](int x) HWY_ATTR { return row[x]; }, [&](int x, Floats value) HWY_ATTR { half[y][x] = value; });
    }
    for (int x = 0; x < 6; ++x) {
      to_points([&](int y) HWY_ATTR { return half[y][x]; },
                [&](int y, Floats value) HWY_ATTR { store(value, points.at(y * 6 + x, c)); });
    }
  }
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

bool winograd_output(Rows<const float> points, std::int64_t channels, Rows<float> pixels) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    Floats half[6][4];
    for (int y = 0; y < 6; ++y) {
      from_points([&](int x) HWY_ATTR { return load(points.at(y * 6 + x, c)); },
                  [&](int x, Floats value) HWY_ATTR { half[y][x] = value; });
    }
    for (int x = 0; x < 4; ++x) {
      Floats column = hn::Zero(kFloats);
      from_points([&](int y) HWY_ATTR { return half[y][x]; },
                  [&](int y, Floats value) HWY_ATTR {
                    store(value, pixels.at(y * 4 + x, c));
                    column = hn::Add(column, value);
                  });
      total = hn::Add(total, column);
    }
  }
  return hn::AllTrue(kFloats, hn::Lt(hn::Abs(total), all(std::numeric_limits<float>::infinity())));
}

float energy(const float* pixel, std::int64_t channels) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t c = 0; c < channels; c += kLanes) total = hn::MulAdd(load(pixel + c), load(pixel + c), total);
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

}  // namespace

const MatrixKernels& target_matrix_kernels() {
  static constexpr MatrixKernels kKernels{kLanes, kPanelColumns,  multiply,        multiply_transposed,
                                          finish, winograd_input, winograd_output, energy};
  return kKernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_matrix_kernels);

const MatrixKernels& matrix_kernels() { return HWY_DYNAMIC_DISPATCH(target_matrix_kernels)(); }

}  // namespace smelt::backends::cpu
#endif

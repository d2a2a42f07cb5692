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
constexpr std::int64_t kLongestShortRow = 8;
// The weights of a strip, unless one panel has more.
constexpr std::int64_t kStripFloats = 16 * 1024;
// So many tiles' sums are finished together, from the first-level cache.
constexpr std::int64_t kFinishedTiles = 16;
// The largest left factor that fits in the second-level cache beside the next one, and what a tile may fetch of that
// without waiting.
constexpr std::int64_t kMostFetchedLeft = 24 * 1024;
constexpr std::int64_t kMostLeftShare = 32 * kLineFloats;

// A sum's rounding error grows with its length, so a longer one is taken in parts.
constexpr std::int64_t kLongestSum = 16384;
static_assert(kLongestSum >= kStripFloats, "a strip of long sums has one panel");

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

/// The product with some panels of one width. Each tile of rows meets them all in turn, so it is read once, and the
/// output is written along its rows.
struct Strip {
  PanelProduct product;  ///< With the first panel.
  Finish finish;
  std::int64_t panel_count;
  std::int64_t panel_step;
  /// Otherwise the sums are stored as they are, and finished a few tiles later.
  bool finishes_in_registers;
  /// Weights come from main memory, so each tile fetches its share of the next strip.
  const char* ahead;
  std::int64_t ahead_step;
  std::int64_t piece_length;
  std::int64_t left_share;  ///< What each tile fetches of the next left factor.
};

template <int kRows, int kVectors, class T>
HWY_INLINE void prefetch_tile(Rows<T> tile) {
  SMELT_UNROLL for (int r = 0; r < kRows; ++r) {
    SMELT_UNROLL for (int i = 0; i < kVectors * kLanes; i += kLineFloats) __builtin_prefetch(tile.at(r, i));
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_tile(Floats (&sums)[kRows][kVectors], const Strip& strip, std::int64_t row, std::int64_t column) {
  const Finish& f = strip.finish;
  const auto add = [&](Rows<const float> addend) HWY_ATTR {
    for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { sum = hn::Add(sum, load(addend.at(r, i))); });
  };
  if (strip.finishes_in_registers) {
    if (f.bias.data != nullptr) add({f.bias.data + column, 0});
    if (f.before.data != nullptr) add(f.before.from(row, column));
    if (f.activation.kind == Kind::Clamp) {
      for_each_sum(sums, [&](Floats& sum, int, int)
                             HWY_ATTR { sum = clamp(sum, all(f.activation.low), all(f.activation.high)); });
    }
  }
  const std::int64_t last = strip.product.columns - (kVectors - 1) * kLanes;
  const Rows<float> out{f.out.at(row, column), f.out.step};
  if (last == kLanes) return for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR { store(sum, out.at(r, i)); });
  for_each_sum(sums, [&](Floats& sum, int r, int i) HWY_ATTR {
    i == (kVectors - 1) * kLanes ? store_first(sum, out.at(r, i), last) : store(sum, out.at(r, i));
  });
}

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(Strip& strip, std::int64_t row, std::int64_t number) {
  const Finish& f = strip.finish;
  const std::int64_t column = number * kPanelColumns;
  prefetch_tile<kRows, kVectors>(Rows<float>{f.out.at(row, column), f.out.step});
  if (f.before.data != nullptr) prefetch_tile<kRows, kVectors>(f.before.from(row, column));
  if (f.after.data != nullptr) prefetch_tile<kRows, kVectors>(f.after.from(row, column));

  Floats sums[kRows][kVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
  const PanelProduct& p = strip.product;
  const float* panel = p.panels + number * strip.panel_step;
  const std::int64_t step = p.step;
  const char* ahead = strip.ahead;
  const std::int64_t ahead_step = strip.ahead_step;
  const std::int64_t length = strip.piece_length;
  for (std::int64_t piece = 0; piece < p.piece_count; ++piece) {
    const float* left[kRows];
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) left[r] = p.piece(piece, row + r);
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
  store_tile(sums, strip, row, column);
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_tiles(Strip& strip, std::int64_t row) {
  for (std::int64_t i = 0; i < strip.panel_count; ++i) {
    for (std::int64_t k = 0; k < strip.left_share; k += kLineFloats)
      __builtin_prefetch(strip.product.next_left + k, 0, 2);
    strip.product.next_left += strip.left_share;
    multiply_tile<kRows, kVectors>(strip, row, i);
  }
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
  store_tile(sums, strip, row, 0);
}

/// One vector of columns and a few terms, as in a transform of points, take less time than a tile's prefetches and
/// pointers. Returns the first row that is left.
HWY_NOINLINE std::int64_t multiply_short_rows(const Strip strip, std::int64_t row, std::int64_t end) {
  const PanelProduct& p = strip.product;
  for (; row + kTileRows <= end; row += kTileRows) {
    Floats sums[kTileRows][1];
    for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kFloats); });
    for (std::int64_t k = 0; k < p.depth; ++k) {
      const Floats weights = load(p.panels + k * p.step);
      for_each_sum(
          sums, [&](Floats& sum, int r, int) HWY_ATTR { sum = hn::MulAdd(all(*p.left.at(row + r, k)), weights, sum); });
    }
    store_tile(sums, strip, row, 0);
  }
  return row;
}

bool is_long(const PanelProduct& product) { return product.depth > kLongestSum && product.pieces.data == nullptr; }

bool is_plain(const Finish& f) {
  return f.activation.kind == Kind::None && f.scale == 1 && f.bias.data == nullptr && f.before.data == nullptr &&
         f.after.data == nullptr;
}

template <int kVectors>
void multiply_rows(Strip& strip, std::int64_t row, std::int64_t end) {
  if constexpr (kVectors > 1) {
    if (strip.product.columns <= (kVectors - 1) * kLanes) return multiply_rows<kVectors - 1>(strip, row, end);
  }
  if (is_long(strip.product)) {
    for (; row + kTileRows <= end; row += kTileRows) multiply_long_tile<kTileRows, kVectors>(strip, row);
    for (; row + 2 <= end; row += 2) multiply_long_tile<2, kVectors>(strip, row);
    if (row < end) multiply_long_tile<1, kVectors>(strip, row);
    return;
  }
  if (kVectors == 1 && strip.product.depth <= kLongestShortRow && strip.product.pieces.data == nullptr)
    row = multiply_short_rows(strip, row, end);
  // A tile of few rows cannot hide the latency of its sums, so the last ones are evened out.
  while (row < end) {
    const std::int64_t rest = end - row;
    const std::int64_t rows = rest > 3 * kTileRows ? kTileRows : ceil_div(rest, ceil_div(rest, kTileRows));
    switch (rows) {
      case 1: multiply_tiles<1, kVectors>(strip, row); break;
      case 2: multiply_tiles<2, kVectors>(strip, row); break;
      case 3: multiply_tiles<3, kVectors>(strip, row); break;
      case 4: multiply_tiles<4, kVectors>(strip, row); break;
      case 5: multiply_tiles<5, kVectors>(strip, row); break;
      default: multiply_tiles<kTileRows, kVectors>(strip, row);
    }
    row += rows;
  }
}

void multiply_strip(Strip& strip) {
  const std::int64_t rows = strip.product.rows;
  const Finish& f = strip.finish;
  if (strip.finishes_in_registers || is_plain(f)) return multiply_rows<kTileVectors>(strip, 0, rows);
  const std::int64_t columns = strip.panel_count * strip.product.columns;
  const std::int64_t together = round_up(ceil_div(kFinishedTiles, strip.panel_count), 2) * kTileRows;
  for (std::int64_t row = 0, end = 0; row < rows; row = end) {
    end = rows - row < together + 2 * kTileRows ? rows : row + together;
    multiply_rows<kTileVectors>(strip, row, end);
    finish({f.out.at(row, 0), f.out.step}, end - row, columns, f.from(row, 0));
  }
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

std::int64_t share_of_next_left(const PanelProduct& product) {
  if (product.next_left == nullptr || product.rows * product.depth > kMostFetchedLeft) return 0;
  const std::int64_t share = kTileRows * product.depth / ceil_div(product.columns, kPanelColumns);
  return std::min(round_up(share, kLineFloats), kMostLeftShare);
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
  const std::int64_t most_panels =
      product.reuses_panels ? std::max<std::int64_t>(kStripFloats / (kPanelColumns * panel_depth), 1) : 1;
  const float* next_left = product.next_left;
  for (std::int64_t column = first_column; column < product.columns;) {
    const std::int64_t columns = std::min(kPanelColumns, product.columns - column);
    const std::int64_t count = std::clamp<std::int64_t>((product.columns - column) / kPanelColumns, 1, most_panels);
    const std::int64_t width = round_up(columns, kLanes);
    const float* panel = product.panels + column * panel_depth + first_row * width;
    const void* next = panel + count * width * panel_depth;
    if (column + count * columns == product.columns && product.next_panels != nullptr) next = product.next_panels;
    Strip strip{.product = product,
                .finish = f.from(0, column),
                .panel_count = count,
                .panel_step = width * panel_depth,
                .finishes_in_registers = is_simple && columns == width,
                .ahead = static_cast<const char*>(next),
                .ahead_step = ahead_step,
                .piece_length = product.depth / product.piece_count,
                .left_share = share_of_next_left(product)};
    strip.product.next_left = next_left;
    strip.product.panels = panel;
    strip.product.columns = columns;
    if (product.step == 0) strip.product.step = width;
    multiply_strip(strip);
    next_left = strip.product.next_left;
    column += count * columns;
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
    if (part + 1 < parts) some.next_panels = product.panels + (first + some.depth) * kPanelColumns;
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

// There are more points than the processor follows streams, so each is fetched this far ahead.
constexpr std::int64_t kPointsAhead = 2 * kLineFloats;

// Returns the energy of those channels.
template <int kVectors>
HWY_INLINE Floats transform_channels(const WinogradTile& tile, std::int64_t first, Rows<float> points) {
  Floats half[kVectors][6][6];
  Floats total = hn::Zero(kFloats);
  for (int y = 0; y < 6; ++y) {
    const float* const* pixels = &tile.pixels[y * 6];
    SMELT_UNROLL for (int x = 2; x < 6; ++x) __builtin_prefetch(pixels[x] + first + tile.next, 0, 2);
    SMELT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const std::int64_t c = first + v * kLanes;
      Floats row[6];
      Floats squares = hn::Zero(kFloats);
      SMELT_UNROLL for (int x = 0; x < 6; ++x) {
        row[x] = load(pixels[x] + c);
        squares = hn::MulAdd(row[x], row[x], squares);
      }
      total = hn::MulAdd(squares, load(tile.importances + c), total);
      to_points([&](int x) HWY_ATTR { return row[x]; }, [&](int x, Floats value) HWY_ATTR { half[v][y][x] = value; });
    }
  }
  for (int x = 0; x < 6; ++x) {
    prefetch_tile<6, 1>(Rows<float>{points.at(x, first + kPointsAhead), 6 * points.step});
    SMELT_UNROLL for (int v = 0; v < kVectors; ++v) {
      to_points([&](int y) HWY_ATTR { return half[v][y][x]; },
                [&](int y, Floats value) HWY_ATTR { store(value, points.at(y * 6 + x, first + v * kLanes)); });
    }
  }
  return total;
}

// A tile's pixels often share a few sets of the cache, so it takes whole lines of them.
float winograd_input(const WinogradTile& tile, std::int64_t channels, Rows<float> points) {
  Floats total = hn::Zero(kFloats);
  std::int64_t c = 0;
  for (; c + kLineFloats <= channels; c += kLineFloats) {
    total = hn::Add(total, transform_channels<kLineFloats / kLanes>(tile, c, points));
  }
  for (; c < channels; c += kLanes) total = hn::Add(total, transform_channels<1>(tile, c, points));
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

bool winograd_output(Rows<const float> points, std::int64_t channels, Rows<float> pixels) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    Floats half[6][4];
    for (int y = 0; y < 6; ++y) {
      if (c % kLineFloats == 0) prefetch_tile<6, 1>(points.from(y * 6, c + kPointsAhead));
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

float energy(const float* pixel, const float* importances, std::int64_t channels) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t c = 0; c < channels; c += kLanes) {
    const Floats x = load(pixel + c);
    total = hn::MulAdd(x, importances != nullptr ? hn::Mul(x, load(importances + c)) : x, total);
  }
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

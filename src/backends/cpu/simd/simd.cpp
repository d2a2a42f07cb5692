#include "backends/cpu/simd/simd.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/simd.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>
#include <type_traits>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

template <Op kOp>
HWY_INLINE Floats apply(Floats a) {
  if constexpr (kOp == Op::Neg) return hn::Neg(a);
  if constexpr (kOp == Op::Abs) return hn::Abs(a);
  if constexpr (kOp == Op::Floor) return hn::Floor(a);
  if constexpr (kOp == Op::Ceil) return hn::Ceil(a);
  if constexpr (kOp == Op::Round) return hn::Round(a);
  if constexpr (kOp == Op::Sqrt) return hn::Sqrt(a);
  if constexpr (kOp == Op::Exp) return exp(a);
  if constexpr (kOp == Op::Log) return log(a);
  if constexpr (kOp == Op::Tanh) return tanh(a);
  if constexpr (kOp == Op::Erf) return erf(a);
  if constexpr (kOp == Op::Sigmoid) return sigmoid(a);
}

template <Op kOp>
HWY_INLINE Floats apply(Floats a, Floats b) {
  if constexpr (kOp == Op::Add) return hn::Add(a, b);
  if constexpr (kOp == Op::Sub) return hn::Sub(a, b);
  if constexpr (kOp == Op::Mul) return hn::Mul(a, b);
  if constexpr (kOp == Op::Div) return hn::Div(a, b);
  if constexpr (kOp == Op::Min) return least(a, b);
  if constexpr (kOp == Op::Max) return greatest(a, b);
  if constexpr (kOp == Op::Equal) return hn::VecFromMask(kFloats, hn::Eq(a, b));
  if constexpr (kOp == Op::Less) return hn::VecFromMask(kFloats, hn::Lt(a, b));
  if constexpr (kOp == Op::LessEqual) return hn::VecFromMask(kFloats, hn::Le(a, b));
}

template <Op kOp>
void unary(const Registers& r) {
  const auto* a = r.in<float>(0);
  auto* out = r.out<float>();
  const std::int64_t count = r.lanes();
  std::int64_t i = 0;
  for (; i + kSideBySide * kLanes <= count; i += kSideBySide * kLanes) {
    Floats x[kSideBySide];
    SMELT_UNROLL for (int v = 0; v < kSideBySide; ++v) x[v] = apply<kOp>(load(a + i + v * kLanes));
    SMELT_UNROLL for (int v = 0; v < kSideBySide; ++v) store(x[v], out + i + v * kLanes);
  }
  for (; i < count; i += kLanes) store(apply<kOp>(load(a + i)), out + i);
}

template <Op kOp>
void binary(const Registers& r) {
  const auto* a = r.in<float>(0);
  const auto* b = r.in<float>(1);
  auto* out = r.out<float>();
#pragma GCC unroll 2
  for (std::int64_t i = 0, count = r.lanes(); i < count; i += kLanes) {
    store(apply<kOp>(load(a + i), load(b + i)), out + i);
  }
}

void clamp_lanes(const Registers& r) {
  const auto* a = r.in<float>(0);
  const Floats low = all(*r.in<float>(1));
  const Floats high = all(*r.in<float>(2));
  auto* out = r.out<float>();
#pragma GCC unroll 2
  for (std::int64_t i = 0, count = r.lanes(); i < count; i += kLanes) store(clamp(load(a + i), low, high), out + i);
}

template <Op kOp>
void with_number(const Registers& r) {
  const auto* a = r.in<float>(0);
  const Floats b = all(*r.in<float>(1));
  auto* out = r.out<float>();
#pragma GCC unroll 2
  for (std::int64_t i = 0, count = r.lanes(); i < count; i += kLanes) store(apply<kOp>(load(a + i), b), out + i);
}

void add_word_number(const Registers& r) {
  const Ints number = hn::Set(kInts, *r.in<std::int32_t>(1));
  for (std::int64_t i = 0, count = r.lanes(); i < count; i += kLanes) {
    hn::StoreU(hn::Add(hn::LoadU(kInts, r.in<std::int32_t>(0) + i), number), kInts, r.out<std::int32_t>() + i);
  }
}

Operation operation_with_number(Op op) {
  switch (op) {
    case Op::Add: return with_number<Op::Add>;
    case Op::Sub: return with_number<Op::Sub>;
    case Op::Mul: return with_number<Op::Mul>;
    case Op::Div: return with_number<Op::Div>;
    default: return nullptr;
  }
}

void select(const Registers& r) {
  const auto* condition = r.in<float>(0);
  const auto* a = r.in<float>(1);
  const auto* b = r.in<float>(2);
  auto* out = r.out<float>();
  for (std::int64_t i = 0, count = r.lanes(); i < count; i += kLanes) {
    const Floats mask = load(condition + i);
    store(hn::Or(hn::And(mask, load(a + i)), hn::AndNot(mask, load(b + i))), out + i);
  }
}

void spread(const Registers& r) {
  const std::int64_t columns = r.columns;
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const std::int32_t bits = r.in<std::int32_t>(0)[row];
    std::int32_t* out = r.out<std::int32_t>() + row * columns;
    if (columns < kLanes) {
      store_first(hn::BitCast(kFloats, hn::Set(kInts, bits)), r.out<float>() + row * columns, columns);
      continue;
    }
    const Ints lanes = hn::Set(kInts, bits);
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < columns - kLanes; i += kLanes) hn::StoreU(lanes, kInts, out + i);
    hn::StoreU(lanes, kInts, out + columns - kLanes);
  }
}

void first_true(const Registers& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const Truth* truths = r.in<Truth>(0) + row * r.columns;
    const auto at = [&](std::int64_t i) HWY_ATTR { return hn::LoadU(kInts, truths + i); };
    std::int64_t i = 0;
    for (; i + 2 * kLanes <= r.columns; i += 2 * kLanes) {
      if (!hn::AllTrue(kInts, hn::Eq(hn::Or(at(i), at(i + kLanes)), hn::Zero(kInts)))) break;
    }
    while (i < r.columns && truths[i] == 0) ++i;
    r.out<std::int64_t>()[row] = i < r.columns ? r.in<std::int64_t>(1)[row] + i : INT64_MAX;
  }
}

void first_equal(const Registers& r) {
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const float* terms = r.in<float>(0) + row * r.columns;
    const float wanted = r.in<float>(2)[row];
    const auto differ = [&](std::int64_t i) HWY_ATTR {
      return hn::Or(hn::Lt(load(terms + i), all(wanted)), hn::Gt(load(terms + i), all(wanted)));
    };
    std::int64_t i = 0;
    while (i + 2 * kLanes <= r.columns && hn::AllTrue(kFloats, hn::And(differ(i), differ(i + kLanes)))) i += 2 * kLanes;
    while (i < r.columns && terms[i] != wanted && !std::isnan(terms[i])) ++i;
    r.out<std::int64_t>()[row] = i < r.columns ? r.in<std::int64_t>(1)[row] + i : INT64_MAX;
  }
}

void mark_bytes(std::uint8_t* to, const std::uint8_t* from, std::int64_t count, std::uint8_t one) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) to[i] = from[i] != 0 ? one : 0;
}

void copy_rows(Rows<float> to, Rows<const float> from, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    float* out = to.at(row, 0);
    if (from.data == nullptr) {
      std::memset(out, 0, columns * sizeof(float));
      continue;
    }
    const float* in = from.at(row, 0);
    if (columns < kLanes) {
      // Two pieces that overlap, as masked stores are slow on AMD's processors.
      const auto copy_ends = [&](auto piece) {
        std::memcpy(out, in, piece * sizeof(float));
        std::memcpy(out + columns - piece, in + columns - piece, piece * sizeof(float));
      };
      if (columns >= 8)
        copy_ends(std::integral_constant<int, 8>{});
      else if (columns >= 4)
        copy_ends(std::integral_constant<int, 4>{});
      else if (columns >= 2)
        copy_ends(std::integral_constant<int, 2>{});
      else if (columns == 1)
        *out = *in;
      continue;
    }
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < columns - kLanes; i += kLanes) store(load(in + i), out + i);
    store(load(in + columns - kLanes), out + columns - kLanes);
  }
}

template <int kSide>
HWY_INLINE void transpose_square(Rows<float> to, Rows<const float> from) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < kSide * kSide; ++i) *to.at(i % kSide, i / kSide) = *from.at(i / kSide, i % kSide);
#else
  // Each round deals the lanes of two neighbouring rows out to one row in each half of the square.
  const hn::FixedTag<float, kSide> side;
  hn::Vec<decltype(side)> rows[2][kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[0][i] = hn::LoadU(side, from.at(i, 0));
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  SMELT_UNROLL for (int round = 0; round < kRounds; ++round) {
    const auto& in = rows[round % 2];
    auto& out = rows[1 - round % 2];
    SMELT_UNROLL for (int i = 0; i < kSide / 2; ++i) {
      out[i] = hn::ConcatEven(side, in[2 * i + 1], in[2 * i]);
      out[i + kSide / 2] = hn::ConcatOdd(side, in[2 * i + 1], in[2 * i]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[kRounds % 2][i], side, to.at(i, 0));
#endif
}

// As into the points of a grid, or complex numbers.
void interleave(float* pairs, const float* first, const float* second, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    pairs[2 * i] = first[i];
    pairs[2 * i + 1] = second[i];
  }
}

// As an image's colours are.
void interleave_three(float* pixels, Rows<const float> planes, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    pixels[3 * i] = *planes.at(0, i);
    pixels[3 * i + 1] = *planes.at(1, i);
    pixels[3 * i + 2] = *planes.at(2, i);
  }
}

template <int kSide>
void transpose(Rows<float> to, Rows<const float> from, std::int64_t rows, std::int64_t columns) {
  if (rows < kSide || columns < kSide) {
    if constexpr (kSide > 4) return transpose<kSide / 2>(to, from, rows, columns);
    if (rows == 2 && to.step == 2) return interleave(to.data, from.data, from.at(1, 0), columns);
    if (rows == 3 && to.step == 3) return interleave_three(to.data, from, columns);
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < columns; ++i) *to.at(i, row) = *from.at(row, i);
    }
    return;
  }
  // The last squares overlap their neighbours.
  for (std::int64_t top = 0; top < rows; top += kSide) {
    for (std::int64_t left = 0; left < columns; left += kSide) {
      const std::int64_t row = std::min(top, rows - kSide);
      const std::int64_t column = std::min(left, columns - kSide);
      transpose_square<kSide>({to.at(column, row), to.step}, {from.at(row, column), from.step});
    }
  }
}

void sum_rows(float* totals, Rows<const float> terms, std::int64_t rows, std::int64_t columns) {
  std::fill_n(totals, columns, 0.F);
  const std::int64_t whole = columns / kLanes * kLanes;
  std::int64_t row = 0;
  for (; row + 4 <= rows && whole == columns; row += 4) {
    for (std::int64_t i = 0; i < whole; i += kLanes) {
      const auto pair = [&](std::int64_t first)
                            HWY_ATTR { return hn::Add(load(terms.at(first, i)), load(terms.at(first + 1, i))); };
      store(hn::Add(load(totals + i), hn::Add(pair(row), pair(row + 2))), totals + i);
    }
  }
  for (; row < rows; ++row) {
    const float* in = terms.at(row, 0);
    for (std::int64_t i = 0; i < whole; i += kLanes) store(hn::Add(load(totals + i), load(in + i)), totals + i);
    for (std::int64_t i = whole; i < columns; ++i) totals[i] += in[i];
  }
}

HWY_INLINE Floats load_strided(const float* from, std::int64_t step, std::int64_t count) {
  if (step == 1) return load_first(from, count);
#if HWY_TARGET != HWY_SCALAR
  if (step == 2) {
    const std::int64_t reach = 2 * count - 1;
    return hn::ConcatEven(kFloats, load_first(from + kLanes, std::max<std::int64_t>(reach - kLanes, 0)),
                          load_first(from, std::min(reach, kLanes)));
  }
  if (step == 4 && count == kLanes) {
    const Floats high = hn::ConcatEven(kFloats, load_first(from + 3 * kLanes, kLanes - 3), load(from + 2 * kLanes));
    return hn::ConcatEven(kFloats, high, hn::ConcatEven(kFloats, load(from + kLanes), load(from)));
  }
  // Lanes that are written one by one would stall the load that follows.
  if (count == kLanes && std::abs(step) < INT32_MAX / kLanes) {
    return hn::GatherIndex(kFloats, from, hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<std::int32_t>(step))));
  }
#endif
  std::array<float, kLanes> lanes{};
  for (std::int64_t i = 0; i < count; ++i) lanes[i] = from[i * step];
  return load(lanes.data());
}

template <Op kCombiner>
void fold_rows(Rows<float> totals, Rows<const float> terms, std::int64_t step, std::int64_t rows, std::int64_t columns,
               float weight) {
  const auto combined = [&](Floats total, Floats term) HWY_ATTR {
    return kCombiner == Op::Add ? hn::MulAdd(term, all(weight), total) : greatest(total, term);
  };
  for (std::int64_t row = 0; row < rows; ++row) {
    float* out = totals.at(row, 0);
    const float* in = terms.at(row, 0);
    std::int64_t i = 0;
    for (; step == 1 && i + kLanes <= columns; i += kLanes) store(combined(load(out + i), load(in + i)), out + i);
    for (; i + kLanes <= columns; i += kLanes)
      store(combined(load(out + i), load_strided(in + i * step, step, kLanes)), out + i);
    if (const std::int64_t rest = columns - i; rest > 0) {
      store_first(combined(load_first(out + i, rest), load_strided(in + i * step, step, rest)), out + i, rest);
    }
  }
}

template <class T>
void count_up(T* to, std::int64_t first, std::int64_t step, std::int64_t count) {
  auto next = static_cast<std::make_unsigned_t<T>>(first);
  const auto added = static_cast<std::make_unsigned_t<T>>(step);
#pragma omp simd linear(next : added)
  for (std::int64_t i = 0; i < count; ++i) {
    to[i] = static_cast<T>(next);
    next += added;
  }
}

bool wrap_indices(std::int64_t* to, const std::int64_t* from, std::int64_t count, std::int64_t size) {
  std::uint64_t signs = 0;
#pragma omp simd reduction(| : signs)
  for (std::int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<std::uint64_t>(to[i] = from[i]);
    signs |= index | (static_cast<std::uint64_t>(size - 1) - index);
  }
  bool fits = true;
  for (std::int64_t i = 0; signs > INT64_MAX && i < count; ++i) {
    const std::int64_t index = to[i] < 0 ? to[i] + size : to[i];
    to[i] = std::clamp<std::int64_t>(index, 0, size - 1);
    fits &= to[i] == index;
  }
  return fits;
}

// Knuth's two-sum finds each rounding error, for the next term to take. Converting to doubles and back is slower.
void add_to_totals(float* sums, Rows<float> totals, const float* terms, std::int64_t count) {
  const auto add = [&](Floats term, std::int64_t i) HWY_ATTR {
    const Floats before = load(totals.at(0, i));
    term = hn::Add(term, load(totals.at(1, i)));
    const Floats total = hn::Add(before, term);
    const Floats taken = hn::Sub(total, before);
    const Floats lost = hn::Add(hn::Sub(before, hn::Sub(total, taken)), hn::Sub(term, taken));
    // Beside an infinity it is a NaN.
    const Floats error = hn::IfThenElseZero(hn::Eq(lost, lost), lost);
    store(total, totals.at(0, i));
    store(error, totals.at(1, i));
    return total;
  };
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(add(load(terms + i), i), sums + i);
  if (i < count) store_first(add(load_first(terms + i, count - i), i), sums + i, count - i);
}

void copy_bytes(std::uint8_t* to, const std::uint8_t* from, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) to[i] = from[i];
}

bool overlaps_any(const float* box, Rows<const float> corners, std::int64_t count, float threshold) {
  // As std::min and std::max, which keep their first argument beside a NaN.
  const auto lower = [](Floats a, Floats b) HWY_ATTR { return hn::IfThenElse(hn::Lt(b, a), b, a); };
  const auto higher = [](Floats a, Floats b) HWY_ATTR { return hn::IfThenElse(hn::Lt(a, b), b, a); };
  const Floats area = all((box[2] - box[0]) * (box[3] - box[1]));
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t lanes = std::min(kLanes, count - i);
    const auto corner = [&](int number) HWY_ATTR { return load_first(corners.at(number, i), lanes); };
    const Floats height = hn::Sub(lower(corner(2), all(box[2])), higher(corner(0), all(box[0])));
    const Floats width = hn::Sub(lower(corner(3), all(box[3])), higher(corner(1), all(box[1])));
    const Floats shared = hn::Mul(height, width);
    const Floats both = hn::Add(hn::Mul(hn::Sub(corner(2), corner(0)), hn::Sub(corner(3), corner(1))), area);
    const auto are_apart = hn::Or(hn::Le(height, all(0)), hn::Le(width, all(0)));
    const Floats ratio = hn::IfThenZeroElse(are_apart, hn::Div(shared, hn::Sub(both, shared)));
    if (!hn::AllFalse(kFloats, hn::And(hn::Gt(ratio, all(threshold)), hn::FirstN(kFloats, lanes)))) return true;
  }
  return false;
}

void sum_products(const Registers& r) {
  for (std::int64_t row = 0, count = r.columns; row < r.rows; ++row) {
    const float* a = r.in<float>(0) + row * count;
    const float* b = r.in<float>(1) + row * count;
    Floats totals[4]{all(0), all(0), all(0), all(0)};
    std::int64_t i = 0;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      SMELT_UNROLL for (int v = 0; v < 4; ++v) {
        totals[v] = hn::MulAdd(load(a + i + v * kLanes), load(b + i + v * kLanes), totals[v]);
      }
    }
    for (; i < count; i += kLanes) {
      const std::int64_t lanes = std::min(kLanes, count - i);
      totals[0] = hn::MulAdd(load_first(a + i, lanes), load_first(b + i, lanes), totals[0]);
    }
    const Floats total = hn::Add(hn::Add(totals[0], totals[1]), hn::Add(totals[2], totals[3]));
    r.out<float>()[row] = hn::GetLane(hn::SumOfLanes(kFloats, total));
  }
}

template <Op kCombiner>
constexpr float identity() {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (kCombiner == Op::Add || kCombiner == Op::Mul) return kCombiner == Op::Add ? 0 : 1;
  return kCombiner == Op::Min ? kInfinity : -kInfinity;
}

// The terms from `first` on, which are fewer than a vector, with identities in the other lanes.
template <Op kCombiner>
HWY_INLINE Floats last_terms(const float* terms, std::int64_t first, std::int64_t count) {
  if (first > 0) {
    const auto seen = hn::FirstN(kFloats, kLanes - (count - first));
    return hn::IfThenElse(seen, all(identity<kCombiner>()), load(terms + count - kLanes));
  }
  std::array<float, kLanes> padded{};
  for (std::int64_t i = 0; i < kLanes; ++i) padded[i] = i < count ? terms[i] : identity<kCombiner>();
  return load(padded.data());
}

// The plain instruction may lose a NaN, which the sum of the terms then shows.
template <Op kCombiner>
HWY_INLINE Floats loosely(Floats a, Floats b) {
  if constexpr (kCombiner == Op::Min || kCombiner == Op::Max)
    return kCombiner == Op::Min ? hn::Min(a, b) : hn::Max(a, b);
  return apply<kCombiner>(a, b);
}

// Of rows that fill a vector. Returns false if it may have met a NaN, which it would have lost.
template <Op kCombiner>
bool fold_extremes(const Registers& r) {
  Floats sum = hn::Zero(kFloats);
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const float* terms = r.in<float>(0) + row * r.columns;
    Floats total = load(terms + r.columns - kLanes);
    Floats own_sum = total;
    for (std::int64_t i = 0; i + kLanes < r.columns; i += kLanes) {
      total = loosely<kCombiner>(total, load(terms + i));
      own_sum = hn::Add(own_sum, load(terms + i));
    }
    sum = hn::Add(sum, own_sum);
    r.out<float>()[row] =
        hn::GetLane(kCombiner == Op::Min ? hn::MinOfLanes(kFloats, total) : hn::MaxOfLanes(kFloats, total));
  }
  return hn::AllTrue(kFloats, hn::Eq(sum, sum));
}

// Pairing the terms hides the latency, and keeps the rounding error of a sum small.
template <Op kCombiner>
void fold(const Registers& r) {
  if constexpr (kCombiner == Op::Min || kCombiner == Op::Max) {
    if (r.columns >= kLanes && r.columns < 8 * kLanes && fold_extremes<kCombiner>(r)) return;
  }
  const std::int64_t count = r.columns;
  for (std::int64_t row = 0; row < r.rows; ++row) {
    const float* terms = r.in<float>(0) + row * count;
    Floats total = all(identity<kCombiner>());
    std::int64_t i = 0;
    Floats sum = hn::Zero(kFloats);
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      const std::array x{load(terms + i), load(terms + i + kLanes), load(terms + i + 2 * kLanes),
                         load(terms + i + 3 * kLanes)};
      total =
          loosely<kCombiner>(total, loosely<kCombiner>(loosely<kCombiner>(x[0], x[1]), loosely<kCombiner>(x[2], x[3])));
      sum = hn::Add(sum, hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3])));
    }
    if ((kCombiner == Op::Min || kCombiner == Op::Max) && !hn::AllTrue(kFloats, hn::Eq(sum, sum))) {
      total = all(identity<kCombiner>());
      i = 0;
    }
    for (; i + kLanes <= count; i += kLanes) total = apply<kCombiner>(total, load(terms + i));
    if (i < count) total = apply<kCombiner>(total, last_terms<kCombiner>(terms, i, count));
#pragma GCC unroll 4
    for (std::int32_t distance = kLanes / 2; distance > 0; distance /= 2) {
      const Ints partners = hn::Xor(hn::Iota(kInts, 0), hn::Set(kInts, distance));
      total = apply<kCombiner>(total, hn::TableLookupLanes(total, hn::IndicesFromVec(kFloats, partners)));
    }
    float result = hn::GetLane(total);
    // One lane's product may have overflowed, and then met another's 0.
    if (kCombiner == Op::Mul && std::isnan(result))
      result = std::accumulate(terms, terms + count, 1.F, std::multiplies());
    r.out<float>()[row] = result;
  }
}

Operation float_operation(Op op) {
  switch (op) {
    case Op::Select: return select;
    case Op::ReduceSum: return fold<Op::Add>;
    case Op::ReduceProd: return fold<Op::Mul>;
    case Op::ReduceMin: return fold<Op::Min>;
    case Op::ReduceMax: return fold<Op::Max>;
    case Op::Neg: return unary<Op::Neg>;
    case Op::Abs: return unary<Op::Abs>;
    case Op::Floor: return unary<Op::Floor>;
    case Op::Ceil: return unary<Op::Ceil>;
    case Op::Round: return unary<Op::Round>;
    case Op::Sqrt: return unary<Op::Sqrt>;
    case Op::Exp: return unary<Op::Exp>;
    case Op::Log: return unary<Op::Log>;
    case Op::Tanh: return unary<Op::Tanh>;
    case Op::Erf: return unary<Op::Erf>;
    case Op::Sigmoid: return unary<Op::Sigmoid>;
    case Op::Add: return binary<Op::Add>;
    case Op::Sub: return binary<Op::Sub>;
    case Op::Mul: return binary<Op::Mul>;
    case Op::Div: return binary<Op::Div>;
    case Op::Min: return binary<Op::Min>;
    case Op::Max: return binary<Op::Max>;
    case Op::Equal: return binary<Op::Equal>;
    case Op::Less: return binary<Op::Less>;
    case Op::LessEqual: return binary<Op::LessEqual>;
    default: return nullptr;
  }
}

}  // namespace

const Simd& target_simd() {
  static const Simd kernels{hwy::TargetName(HWY_TARGET),
                            float_operation,
                            operation_with_number,
                            add_word_number,

                            clamp_lanes,
                            spread,
                            first_true,
                            copy_rows,
                            transpose<std::max<int>(kLanes, 4)>,
                            fold_rows<Op::Add>,
                            fold_rows<Op::Max>,
                            count_up<std::int64_t>,

                            sum_rows,
                            sum_products,
                            add_to_totals,
                            copy_bytes,
                            overlaps_any,
                            wrap_indices,
                            mark_bytes,
                            first_equal,
                            count_up<std::int32_t>};
  return kernels;
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smelt::backends::cpu {

HWY_EXPORT(target_simd);

const Simd& simd() { return HWY_DYNAMIC_DISPATCH(target_simd)(); }

}  // namespace smelt::backends::cpu
#endif

// The last step of a product: its bias, its scale, its addends and its activation.
#include <numbers>

#include "backends/cpu/simd/matrix.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/finish.cpp"
#include <hwy/foreach_target.h>
// The rest must follow that.
#include <hwy/highway.h>

#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace smelt::backends::cpu::HWY_NAMESPACE {
namespace {

using Kind = Activation::Kind;

template <Kind kKind>
HWY_INLINE Floats activate(Floats x, [[maybe_unused]] const Activation& activation) {
  if constexpr (kKind == Kind::None) return x;
  if constexpr (kKind == Kind::Clamp) return clamp(x, all(activation.low), all(activation.high));
  if constexpr (kKind == Kind::Sigmoid) return sigmoid(x);
  if constexpr (kKind == Kind::Silu) return hn::Div(x, one_plus_decay(x));
  if constexpr (kKind == Kind::HardSwish)
    return hn::Mul(x, clamp(hn::MulAdd(x, all(1.F / 6), all(0.5F)), all(0), all(1)));
  if constexpr (kKind == Kind::Gelu) {
    return hn::Mul(hn::Mul(x, all(0.5F)), hn::Add(erf(hn::Mul(x, all(1 / std::numbers::sqrt2_v<float>))), all(1)));
  }
}

template <Kind kKind, int kRows>
HWY_INLINE void finish_biased(Rows<const float> sums, std::int64_t row, std::int64_t columns, const Finish& f) {
  for (std::int64_t i = 0; i < columns; i += kLanes) {
    Floats x[kRows];
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) x[r] = hn::Add(load(sums.at(row + r, i)), load(f.bias.data + i));
    SMELT_UNROLL for (Floats& one : x) one = activate<kKind>(one, f.activation);
    SMELT_UNROLL for (int r = 0; r < kRows; ++r) store(x[r], f.out.at(row + r, i));
  }
}

template <Kind kKind>
HWY_NOINLINE void finish_vectors(Rows<const float> sums, std::int64_t rows, std::int64_t columns, const Finish& given) {
  const Finish f = given;  // The stores below might change the original, for all that the compiler knows.
  const auto finished = [&](std::int64_t row, std::int64_t i, auto read) HWY_ATTR {
    Floats x = read(sums.at(row, i));
    if (f.bias.data != nullptr) x = hn::Add(x, read(f.bias.data + i));
    x = hn::Mul(x, all(f.scale));
    if (f.before.data != nullptr) x = hn::Add(x, read(f.before.at(row, i)));
    x = activate<kKind>(x, f.activation);
    return f.after.data != nullptr ? hn::Add(x, read(f.after.at(row, i))) : x;
  };
  const std::int64_t rest = columns % kLanes;
  const std::int64_t whole = columns - rest;
  std::int64_t row = 0;
  // The commonest form is spared the tests.
  if (rest == 0 && f.bias.data != nullptr && f.scale == 1 && f.before.data == nullptr && f.after.data == nullptr) {
    for (; row + kSideBySide <= rows; row += kSideBySide) finish_biased<kKind, kSideBySide>(sums, row, columns, f);
    if (rows - row == 3) finish_biased<kKind, 3>(sums, row, columns, f);
    if (rows - row == 2) finish_biased<kKind, 2>(sums, row, columns, f);
    if (rows - row != 1) return;
  }
  for (; row < rows; ++row) {
    for (std::int64_t i = 0; i < whole; i += kLanes) {
      store(finished(row, i, [](const float* from) HWY_ATTR { return load(from); }), f.out.at(row, i));
    }
    if (rest == 0) continue;
    const auto read = [&](const float* from) HWY_ATTR { return load_first(from, rest); };
    store_first(finished(row, whole, read), f.out.at(row, whole), rest);
  }
}

}  // namespace

void finish(Rows<const float> sums, std::int64_t rows, std::int64_t columns, const Finish& f) {
  switch (f.activation.kind) {
    case Kind::None: finish_vectors<Kind::None>(sums, rows, columns, f); break;
    case Kind::Clamp: finish_vectors<Kind::Clamp>(sums, rows, columns, f); break;
    case Kind::Sigmoid: finish_vectors<Kind::Sigmoid>(sums, rows, columns, f); break;
    case Kind::Silu: finish_vectors<Kind::Silu>(sums, rows, columns, f); break;
    case Kind::HardSwish: finish_vectors<Kind::HardSwish>(sums, rows, columns, f); break;
    case Kind::Gelu: finish_vectors<Kind::Gelu>(sums, rows, columns, f); break;
  }
}

}  // namespace smelt::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

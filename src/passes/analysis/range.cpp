#include "passes/analysis/range.hpp"

#include <cmath>

namespace smelt::passes {
namespace {

using ir::Op;
using Kind = Range::Kind;

// Beyond any float, and safe to multiply as a double.
constexpr double kEndless = 1e39;
// From here on, a size is no accident of the estimate.
constexpr double kLarge = 16384;
// Activations often reach this, which harms only what raises them to a power.
constexpr double kOutlier = 256;
// A transformer's block has two products between its norm and the residual sum.
constexpr int kLayersAfterNorm = 2;

Range between(Kind kind, double a, double b, int layers_left = 0) {
  const auto limited = [](double x) { return std::clamp(x, -kEndless, kEndless); };
  return {kind, limited(std::min(a, b)), limited(std::max(a, b)), layers_left};
}

Range around_zero(Kind kind, double peak, int layers_left = 0) { return between(kind, -peak, peak, layers_left); }
Range unit() { return between(Kind::Bounded, 0, 1); }
Range normalised(double scale) { return around_zero(Kind::Data, Range::kUnitPeak * scale, kLayersAfterNorm); }

Range guessed(double low, double high) {
  Range range = between(Kind::Data, low, high);
  range.is_guess = true;
  return range;
}

bool is_certain(const Range& a) { return a.kind == Kind::Constant || a.kind == Kind::Bounded; }

// What is computed from a guess is one too, until a gate or a norm settles it.
Range inheriting(Range result, const Range& a, const Range& b) {
  result.is_guess |= (a.is_guess || b.is_guess) && !is_certain(result) && result.layers_left < kLayersAfterNorm;
  return result;
}

// A constant leaves the nature of the other operand as it is.
Range combined(const Range& a, const Range& b, double low, double high) {
  if (a.kind == Kind::Constant) return between(b.kind, low, high, b.layers_left);
  if (b.kind == Kind::Constant) return between(a.kind, low, high, a.layers_left);
  if (is_certain(a) && is_certain(b)) return between(Kind::Bounded, low, high);
  const int layers_left = is_certain(a)   ? b.layers_left
                          : is_certain(b) ? a.layers_left
                                          : std::min(a.layers_left, b.layers_left);
  return between(Kind::Data, low, high, layers_left);
}

Range as_multiplier(Range a) {
  if (a.kind != Kind::Bounded || a.peak() >= kLarge) return a;
  return between(a.kind, std::clamp(a.low, -1.0, 1.0), std::clamp(a.high, -1.0, 1.0));
}

Range multiplied(const Range& left, const Range& right) {
  if (left.kind == Kind::Inverse && !is_certain(right)) return normalised(left.peak());
  if (right.kind == Kind::Inverse && !is_certain(left)) return normalised(right.peak());
  const Range a = as_multiplier(left);
  const Range b = as_multiplier(right);
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  Range result = combined(a, b, low, high);
  result.is_steep = a.is_steep || b.is_steep || (!is_certain(a) && !is_certain(b));
  return result;
}

Range divided(const Range& a, const Range& b) {
  if (b.kind == Kind::Constant && (b.low > 0 || b.high < 0))
    return multiplied(a, between(b.kind, 1 / b.low, 1 / b.high));
  Range result = a;
  if (b.kind == Kind::Root) {
    result = a.kind == Kind::Constant ? between(Kind::Inverse, a.low, a.high) : normalised(1);
  } else if (b.peak() >= kLarge && a.peak() >= kLarge) {
    result = {};
  } else {
    result = between(is_certain(a) ? Kind::Bounded : Kind::Data, a.low / a.terms, a.high / a.terms, a.layers_left);
  }
  result.is_steep = a.kind == Kind::Constant;
  return result;
}

Range raised(const Range& a, const Range& exponent) {
  if (exponent.kind != Kind::Constant) return unary_range(Op::Exp, exponent, 1);
  const double power = exponent.high;
  if (power < 0) return divided(constant_range(1), raised(a, constant_range(-power)));
  if (power < 1) return between(is_certain(a) ? a.kind : Kind::Root, 0, std::pow(a.peak(), power));
  if (power == 1) return a;
  const double peak = std::pow(is_certain(a) ? as_multiplier(a).peak() : std::max(a.peak(), kOutlier), power);
  const double low = std::fmod(power, 2) == 1 ? -peak : 0;
  return is_certain(a) ? between(a.kind, low, peak) : guessed(low, peak);
}

Range subtracted(const Range& a, const Range& b) {
  if (a.kind != b.kind && (a.kind == Kind::Whole || b.kind == Kind::Whole) && a.kind != Kind::Constant &&
      b.kind != Kind::Constant) {
    return around_zero(Kind::Bounded, 1);
  }
  if (b.kind == Kind::Maximum && a.kind != Kind::Constant) return between(Kind::Data, a.low - b.high, 0, a.layers_left);
  return combined(a, b, a.low - b.high, a.high - b.low);
}

Range unary(Op op, const Range& a, double count) {
  const Kind plain = is_certain(a) ? Kind::Bounded : Kind::Data;
  switch (op) {
    case Op::ReduceSum: {
      Range sum = between(plain, a.low * count, a.high * count, a.layers_left);
      sum.terms = std::max(count, 1.0) * a.terms;
      return sum;
    }
    case Op::ReduceProd: return raised(a, constant_range(std::max(count, 1.0)));
    case Op::ReduceMin: return between(plain, a.low, a.high, a.layers_left);
    case Op::ReduceMax: return between(is_certain(a) ? plain : Kind::Maximum, a.low, a.high, a.layers_left);
    case Op::Neg: return between(a.kind, -a.high, -a.low, a.layers_left);
    case Op::Abs: return between(a.kind, 0, a.peak(), a.layers_left);
    case Op::Floor:
    case Op::Ceil:
    case Op::Round: return between(is_certain(a) ? plain : Kind::Whole, std::floor(a.low), std::ceil(a.high));
    case Op::Sqrt: return raised(a, constant_range(0.5));
    case Op::Exp:
      if (a.high <= 0) return unit();
      return is_certain(a) ? between(plain, 0, std::exp(a.high)) : guessed(0, kOutlier * kOutlier);
    case Op::Sinh:
    case Op::Cosh:
    case Op::Tan: {
      Range both_ways = unary_range(Op::Exp, unary_range(Op::Abs, a, 1), 1);
      both_ways.low = -both_ways.high;
      return both_ways;
    }
    case Op::Log:
    case Op::Asinh:
    case Op::Acosh:
    case Op::Atanh: return around_zero(plain, Range::kUnitPeak);
    case Op::Sigmoid:
    case Op::Not: return unit();
    default: return around_zero(Kind::Bounded, 1);
  }
}

Range binary(Op op, const Range& a, const Range& b) {
  switch (op) {
    case Op::Add: return combined(a, b, a.low + b.low, a.high + b.high);
    case Op::Sub: return subtracted(a, b);
    case Op::Mul: return multiplied(a, b);
    case Op::Div: return divided(a, b);
    case Op::Rem: return around_zero(Kind::Bounded, b.peak());
    case Op::Pow: return raised(a, b);
    case Op::Min: return combined(a, b, std::min(a.low, b.low), std::min(a.high, b.high));
    case Op::Max: return combined(a, b, std::max(a.low, b.low), std::max(a.high, b.high));
    default: return unit();
  }
}

}  // namespace

// An infinity is the same in every float type.
Range constant_range(double value) {
  Range range = std::isfinite(value) ? between(Kind::Constant, value, value) : between(Kind::Constant, 0, 0);
  range.root_mean_square = range.peak();
  return range;
}

Range range_of_type(DType dtype) {
  switch (dtype) {
    case DType::I8: return between(Kind::Data, INT8_MIN, INT8_MAX);
    case DType::U8: return between(Kind::Data, 0, UINT8_MAX);
    case DType::F8E4M3FN: return around_zero(Kind::Data, 448);
    default: return is_float(dtype) ? Range{} : unit();
  }
}

Range either(const Range& a, const Range& b) {
  return inheriting(combined(a, b, std::min(a.low, b.low), std::max(a.high, b.high)), a, b);
}

Range product_range(const Range& left, const Range& right, double count) {
  if (left.kind == Kind::Constant && right.kind != Kind::Constant) return product_range(right, left, count);
  const auto is_large_guess = [](const Range& a) { return a.is_guess && a.peak() >= kLarge; };
  if (is_large_guess(left) || is_large_guess(right)) return guessed(-Range::kUnitPeak, Range::kUnitPeak);
  const auto trusted_peak = [](const Range& a) {
    return a.layers_left > 0 || a.peak() >= kLarge || a.peak() < 1 / kLarge ? a.peak() : Range::kUnitPeak;
  };
  if (right.kind != Kind::Constant) {
    if (left.kind == Kind::Bounded) return around_zero(Kind::Data, right.peak(), right.layers_left);
    if (right.kind == Kind::Bounded) return around_zero(Kind::Data, left.peak(), left.layers_left);
    return around_zero(Kind::Data, trusted_peak(left) * trusted_peak(right) * std::sqrt(count));
  }
  double gain = right.root_mean_square * std::sqrt(count);
  // Trained networks line their outliers up with their largest weights.
  if (left.layers_left > 0) gain = std::max(gain, right.peak());
  return around_zero(Kind::Data, trusted_peak(left) * gain, std::max(left.layers_left - 1, 0));
}

Range unary_range(Op op, const Range& a, double count) { return inheriting(unary(op, a, count), a, a); }

Range binary_range(Op op, const Range& a, const Range& b) { return inheriting(binary(op, a, b), a, b); }

}  // namespace smelt::passes

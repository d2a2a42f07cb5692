#include "tools/compare/tolerance.hpp"

#include <fmt/core.h>

namespace smelt::tools {
namespace {

// A few wrong elements hardly move the relative error of a large tensor, so the largest error has a limit too.
constexpr double kPeakOverTolerance = 10;

Precision precision_of(const KernelInfo& kernel) {
  Precision precision = Precision::Fp32;
  for (const Precision narrow : {Precision::Fp16, Precision::Bf16, Precision::Int8, Precision::Fp8}) {
    if (kernel.precision == name_of(narrow) && (kernel.name == "conv" || kernel.name == "matmul")) precision = narrow;
  }
  for (const std::string_view node : kernel.nodes) {
    precision = coarser(precision, precision_of_operator(node.substr(0, node.find(' '))));
  }
  return precision;
}

}  // namespace

double default_tolerance(Precision precision) {
  switch (precision) {
    case Precision::Fp32: return 1e-4;
    case Precision::Tf32:
    case Precision::Fp16: return 1e-2;
    case Precision::Bf16: return 8e-2;
    case Precision::Int8: return 0.15;
    case Precision::Fp8: return 0.2;
  }
  return 0;
}

Precision coarser(Precision one, Precision other) {
  return default_tolerance(other) > default_tolerance(one) ? other : one;
}

Precision precision_of(DType dtype) {
  if (dtype == DType::F16) return Precision::Fp16;
  if (dtype == DType::BF16) return Precision::Bf16;
  return is_float(dtype) && bits_of(dtype) <= 8 ? Precision::Fp8 : Precision::Fp32;
}

Precision precision_of_operator(std::string_view type) {
  const bool quantizes =
      type.ends_with("QuantizeLinear") || type.starts_with("QLinear") || type.starts_with("DynamicQuantize");
  return quantizes ? Precision::Int8 : Precision::Fp32;
}

Precision coarsest_precision(const Engine& engine) {
  Precision precision = engine.precision();
  for (const auto* ports : {&engine.inputs(), &engine.outputs()}) {
    for (const Port& port : *ports) precision = coarser(precision, precision_of(port.dtype));
  }
  for (const KernelInfo& kernel : engine.describe().kernels) precision = coarser(precision, precision_of(kernel));
  return precision;
}

bool covers(const Limits& limits, const Difference& difference) {
  return limits.error || limits.closeness || (limits.cosine && !difference.is_discrete) ||
         (limits.top1 && difference.rankings > 0);
}

std::vector<std::string> breaches(const Difference& difference, const Limits& limits, std::optional<double> tolerance) {
  std::vector<std::string> found;
  if (!difference.mismatch.empty()) found.push_back(difference.mismatch);
  if (difference.conflicts > 0) {
    found.push_back(fmt::format("{} of {} elements are NaN or infinite on one side only", difference.conflicts,
                                difference.elements));
    return found;  // Every measure is beyond its limit then.
  }
  if (tolerance && difference.error() > *tolerance) {
    found.push_back(difference.is_discrete
                        ? fmt::format("{} of {} elements differ, a share above {:g}", difference.unequal,
                                      difference.elements, *tolerance)
                        : fmt::format("the relative error, {:.3g}, is above {:g}", difference.error(), *tolerance));
  } else if (tolerance && !difference.is_discrete && !limits.error) {
    const double peak = kPeakOverTolerance * *tolerance * difference.largest_expected;
    if (difference.largest_error > std::max(peak, difference.step)) {
      found.push_back(fmt::format("the largest error, {:.3g}, is above {:g} of the largest value",
                                  difference.largest_error, kPeakOverTolerance * *tolerance));
    }
  }
  if (limits.closeness && difference.not_close > 0) {
    found.push_back(fmt::format("{} of {} elements are beyond --atol {:g} and --rtol {:g}", difference.not_close,
                                difference.elements, limits.closeness->absolute, limits.closeness->relative));
  }
  if (limits.cosine && !difference.is_discrete && difference.norms.cosine() < *limits.cosine) {
    found.push_back(fmt::format("the cosine, {:.6f}, is below {}", difference.norms.cosine(), *limits.cosine));
  }
  if (const auto top1 = difference.top1_agreement(); top1 && limits.top1 && *top1 < *limits.top1) {
    found.push_back(fmt::format("the top-1 agreement, {:.4g}, is below {}", *top1, *limits.top1));
  }
  return found;
}

}  // namespace smelt::tools

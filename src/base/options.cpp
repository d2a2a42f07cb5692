#include "smelt/options.hpp"

#include <array>

#include "base/fail.hpp"

namespace smelt {
namespace {
constexpr std::array<std::string_view, 6> kPrecisionNames = {"fp32", "tf32", "fp16", "bf16", "int8", "fp8"};
constexpr std::array<std::string_view, 4> kMethodNames = {"minmax", "percentile", "entropy", "mse"};
}  // namespace

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<std::size_t>(precision)); }

Precision precision_named(std::string_view name) {
  for (std::size_t i = 0; i < kPrecisionNames.size(); ++i) {
    if (kPrecisionNames[i] == name) return static_cast<Precision>(i);
  }
  fail(ErrorKind::Usage, "unknown precision '{}': choose fp32, tf32, fp16, bf16, int8 or fp8", name);
}

std::string_view name_of(CalibrationMethod method) { return kMethodNames.at(static_cast<std::size_t>(method)); }

CalibrationMethod calibration_method_named(std::string_view name) {
  for (std::size_t i = 0; i < kMethodNames.size(); ++i) {
    if (kMethodNames[i] == name) return static_cast<CalibrationMethod>(i);
  }
  fail(ErrorKind::Usage, "unknown calibration method '{}': choose minmax, percentile, entropy or mse", name);
}

}  // namespace smelt

#include "smelt/dtype.hpp"

#include <array>
#include <string>

namespace smelt {
namespace {

enum class Family : std::uint8_t { None, Float, Signed, Unsigned, Other };

struct Facts {
  std::string_view name;
  int bits = 0;
  Family family = Family::None;
};

// Indexed by ONNX's number. The gaps are "undefined" and the two complex types.
constexpr std::array<Facts, 27> kFacts = {{
    {},
    {"float32", 32, Family::Float},
    {"uint8", 8, Family::Unsigned},
    {"int8", 8, Family::Signed},
    {"uint16", 16, Family::Unsigned},
    {"int16", 16, Family::Signed},
    {"int32", 32, Family::Signed},
    {"int64", 64, Family::Signed},
    {"string", 8 * sizeof(std::string), Family::Other},
    {"bool", 8, Family::Other},
    {"float16", 16, Family::Float},
    {"float64", 64, Family::Float},
    {"uint32", 32, Family::Unsigned},
    {"uint64", 64, Family::Unsigned},
    {},
    {},
    {"bfloat16", 16, Family::Float},
    {"float8_e4m3fn", 8, Family::Float},
    {"float8_e4m3fnuz", 8, Family::Float},
    {"float8_e5m2", 8, Family::Float},
    {"float8_e5m2fnuz", 8, Family::Float},
    {"uint4", 4, Family::Unsigned},
    {"int4", 4, Family::Signed},
    {"float4_e2m1fn", 4, Family::Float},
    {"float8_e8m0fnu", 8, Family::Float},
    {"uint2", 2, Family::Unsigned},
    {"int2", 2, Family::Signed},
}};

const Facts& facts(DType dtype) { return kFacts.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::size_t size_of(DType dtype) { return static_cast<std::size_t>(facts(dtype).bits + 7) / 8; }
int bits_of(DType dtype) { return facts(dtype).bits; }
std::string_view name_of(DType dtype) { return facts(dtype).name; }
bool is_float(DType dtype) { return facts(dtype).family == Family::Float; }
bool is_signed_integer(DType dtype) { return facts(dtype).family == Family::Signed; }
bool is_unsigned_integer(DType dtype) { return facts(dtype).family == Family::Unsigned; }

std::optional<DType> dtype_named(std::string_view name) {
  for (std::size_t number = 0; number < kFacts.size(); ++number) {
    if (kFacts[number].name == name) return dtype_numbered(static_cast<std::int64_t>(number));
  }
  return std::nullopt;
}

std::optional<DType> dtype_numbered(std::int64_t onnx_number) {
  const auto number = static_cast<std::size_t>(onnx_number);
  if (number >= kFacts.size() || kFacts[number].family == Family::None) return std::nullopt;
  return static_cast<DType>(number);
}

}  // namespace smelt

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace smelt {

/// Element types, numbered as in ONNX. Types of under 8 bits take one byte each, in its low bits.
enum class DType : std::uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  String = 8,  ///< Elements are `std::string`; host only.
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
};

/// Bytes that one element takes in a tensor.
std::size_t size_of(DType dtype);
/// Significant bits of one element.
int bits_of(DType dtype);
/// NumPy's or ml_dtypes' name, such as "float32".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_numbered(std::int64_t onnx_number);
bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }

}  // namespace smelt

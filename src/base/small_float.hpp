#pragma once

#include <cstdint>

#include "smelt/dtype.hpp"

namespace smelt {

/// Whether `dtype` is a float type of under 32 bits.
inline bool is_small_float(DType dtype) { return is_float(dtype) && bits_of(dtype) < 32; }

float decode_small_float(DType dtype, std::uint16_t bits);

/// Rounds to nearest even. Overflow gives infinity, else NaN, else (4 bits) the largest value.
std::uint16_t encode_small_float(DType dtype, double value);

}  // namespace smelt

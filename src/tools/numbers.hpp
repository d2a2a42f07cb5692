#pragma once

#include <cstdint>

#include "smelt/tensor.hpp"

namespace smelt::tools {

/// Holds every element of every numeric type exactly, 64-bit integers included.
using Number = long double;

Number number_at(const Tensor& tensor, std::int64_t index);

/// Rounds to a float type. Throws if the value overflows, or if an integer type cannot hold it exactly.
void set_number(const Tensor& tensor, std::int64_t index, Number value);

/// The same numbers in another type, by the rules of `set_number`.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace smelt::tools

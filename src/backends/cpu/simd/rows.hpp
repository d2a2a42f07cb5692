#pragma once

#include <cstdint>

namespace smelt::backends::cpu {

/// A matrix whose rows are dense. Without data it stands for zeros.
template <class T>
struct Rows {
  T* data = nullptr;
  std::int64_t step = 0;

  T* at(std::int64_t row, std::int64_t column) const { return data + row * step + column; }
  Rows from(std::int64_t row, std::int64_t column) const { return {data == nullptr ? data : at(row, column), step}; }
};

}  // namespace smelt::backends::cpu

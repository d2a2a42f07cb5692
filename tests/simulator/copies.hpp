#pragma once

#include <array>
#include <cstdint>

namespace simulator {

/// What the simulator keeps in a `CUtensorMap`.
struct TensorMap {
  std::uint8_t* base = nullptr;
  std::uint64_t unused = 0;               ///< Smelt clears a bit here.
  std::array<std::int64_t, 5> strides{};  ///< In bytes.
  std::array<std::uint32_t, 5> sizes{};
  std::array<std::int16_t, 5> box{};
  std::array<std::int16_t, 3> lower{};
  std::array<std::int16_t, 3> upper{};
  std::array<std::int16_t, 3> steps{};
  std::uint32_t rank = 0;
  std::uint32_t swizzle_bytes = 0;
  bool is_im2col = false;
  bool rounds_to_tf32 = false;
};

inline std::uint32_t swizzled(std::uint32_t address, std::uint32_t row_bytes) {
  return address ^ (((address >> 7U) & (row_bytes / 16 - 1)) << 4U);
}

}  // namespace simulator

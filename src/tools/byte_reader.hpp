#pragma once

#include <cstdint>
#include <string_view>

#include "base/fail.hpp"

namespace smelt::tools {

/// Reads the fields of a binary file, never past its end.
struct ByteReader {
  std::string_view content;
  bool big_endian = false;

  bool has(std::uint64_t offset, std::uint64_t size) const {
    return offset <= content.size() && size <= content.size() - offset;
  }

  std::string_view bytes(std::uint64_t offset, std::uint64_t size) const {
    if (!has(offset, size)) fail(ErrorKind::File, "the file is cut short or damaged; save or copy it again");
    return content.substr(offset, size);
  }

  std::uint64_t integer(std::uint64_t offset, std::size_t size) const {
    const std::string_view field = bytes(offset, size);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < size; ++i) {
      value = value << 8 | static_cast<std::uint8_t>(field[big_endian ? i : size - 1 - i]);
    }
    return value;
  }
};

inline void append_little_endian(std::string& out, std::uint64_t value, int size) {
  for (int i = 0; i < size; ++i) out += static_cast<char>(value >> (8 * i));
}

}  // namespace smelt::tools

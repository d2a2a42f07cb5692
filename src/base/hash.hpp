#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace smelt {

/// XXH3, which is stable across releases and machines.
std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed = 0);
/// 128-bit XXH3 as 32 hexadecimal digits: a name for content.
std::string content_key(std::string_view content);

/// Folds `value` into `seed`, for hash tables.
constexpr std::uint64_t hash_combine(std::uint64_t seed, std::uint64_t value) {
  const std::uint64_t mixed = (seed ^ value) * 0x9E3779B97F4A7C15ULL + seed;
  return mixed ^ (mixed >> 29U);
}

}  // namespace smelt

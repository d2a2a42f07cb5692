#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "backends/cuda/kernel.hpp"

// Kernels whose sources differ only in marked numbers can be made one. Whatever else a generator has concluded from
// such a number is in the rest of the text, and keeps them apart.
namespace smelt::backends::cuda {

/// What becomes of a number in which the kernels differ.
enum class OpenAs : char {
  Size = 's',     ///< An argument.
  Divisor = 'd',  ///< Arguments that make a `Divisor`. It must be positive.
  Least = 'l',    ///< The least of them, which must be right for all. A flag thus holds only if it does for each.
};

/// A literal that `share_source` may replace.
std::string marked(OpenAs kind, std::int64_t value);

/// The same for all the sources that can be made one.
std::string without_marked_numbers(std::string_view source);

/// Gives them all one source, and each its own arguments. Numbers in which they agree stay literals.
void share_source(std::span<Kernel> kernels);

}  // namespace smelt::backends::cuda

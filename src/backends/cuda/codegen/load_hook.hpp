#pragma once

#include <string>

#include "backends/cuda/codegen/code.hpp"

// A load hook: a Map that a product evaluates for each 16 bytes of a factor, in place of loading them.
namespace smelt::backends::cuda {

/// Whether only this product reads the Map, and the Map's own loads are vectors along `axis` too.
bool suits_chunk_hook(const Lowering& product, const ir::Node& map, int axis);
/// The text of the `Word<16>` from `first` on along `axis`. It is zeros outside the Map's shape. The code must have a
/// `watch` at hand if it `watches`.
std::string compute_chunk(Code& code, const ir::Node& map, ir::Index first, std::size_t axis, bool watches);

}  // namespace smelt::backends::cuda

#pragma once

#include <string>

#include "ir/graph.hpp"

namespace smelt::quantize {

/// Such as "52 of 54 products, with 97% of the arithmetic, are in int8". Empty if none is in 8 bits.
std::string share_in_eight_bits(const ir::Graph& graph);

}  // namespace smelt::quantize

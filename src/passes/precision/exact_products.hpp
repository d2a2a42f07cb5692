#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/graph.hpp"

namespace smelt::passes {

/// The origins of the F32 products whose rounding would turn an integer: the nearest behind each cast of a tensor to
/// integers, and with `behind_choices` also behind each computed index, ArgMax, sort and NMS. A product that feeds such
/// a one with no arithmetic between them counts too.
std::set<std::string> find_exact_products(const ir::Graph& graph, bool behind_choices);

/// The origins of the F32 products with a factor that may be so near the largest float, as a mask's fill value is, that
/// rounding it to TF32 gives infinity. The `widened` tensors, as `backends::Settings` has them, count as such.
std::set<std::string> find_extreme_products(const ir::Graph& graph, const std::map<std::string, int>& widened);

}  // namespace smelt::passes

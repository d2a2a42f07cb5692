#pragma once

#include <functional>
#include <optional>

#include "onnx/context.hpp"

// Control flow for lowerings. The context handed to a branch or body reads the node's inputs and attributes as the
// outer one does, but builds into the inner graph: bring other outer values in with `capture`.
namespace smelt::onnx {

/// In the shape of a sequence's or an optional's type, which describes its tensors: a size that is not fixed.
inline constexpr std::int64_t kAnySize = -1;
/// The sole entry of such a shape if even the rank is not fixed.
inline constexpr std::int64_t kAnyRank = -2;
/// The sole entry of such a shape if there is certainly no tensor inside, as after SequenceEmpty.
inline constexpr std::int64_t kNoElement = -3;

/// The shape that describes the tensors of two containers, or of a container and a tensor put into it.
Shape join_element_shapes(const Shape& a, const Shape& b);

/// `inner`'s name for a value of `outer`.
ValueId capture(Context& inner, const Context& outer, ValueId value);

using Branch = std::function<Values(Context& inner)>;

/// Runs one branch, by a one-element Bool. Sizes that differ become new symbols, and ranks that differ an unranked
/// tensor. If the choice is known, or one branch is invalid for these shapes, the other is lowered in place.
Values add_if(Context& c, ValueId condition, const Branch& then_branch, const Branch& else_branch);

/// Whether the branch suits the types that it is given. It adds no node.
bool can_lower(Context& c, const Branch& branch);

/// From (iteration, condition, carried...) to (condition, carried..., scanned...). It is called again, with more
/// general types, until the carried values keep theirs.
using LoopBody = std::function<Values(Context& inner, const Values& arguments)>;

/// Gives (carried..., stacked...). Without a `condition` the body's is ignored, and the stacked length is the trip
/// limit.
Values add_loop(Context& c, std::optional<ValueId> trip_limit, std::optional<ValueId> condition, const Values& initial,
                const LoopBody& body);

/// Lowers one of the node's graph attributes into `c`'s graph.
Values lower_subgraph(Context& c, const GraphProto& graph, const Values& arguments);

}  // namespace smelt::onnx

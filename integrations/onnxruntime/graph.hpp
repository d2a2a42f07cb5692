#pragma once

#include <optional>
#include <vector>

#include "onnxruntime/api.hpp"
#include "smelt/dtype.hpp"

namespace smelt::provider {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

/// Nodes that become one engine, and what passes in and out of them.
struct Part {
  Nodes nodes;
  Values inputs;
  Values constants;
  Values outputs;
};

/// What a node reads, through its subgraphs too.
Values values_read_by(Ort::ConstNode node);
Values values_written_by(Ort::ConstNode node);
/// The element type of a tensor. Nothing for other values, and for types that Smelt lacks.
std::optional<DType> dtype_of(Ort::ConstValueInfo value);
/// Whether the provider can pass the value to or from the host: a tensor whose elements fill whole bytes.
bool can_cross(Ort::ConstValueInfo value);
/// A name that only this node has in its model, and that is the same in every session.
std::string unique_name(Ort::ConstNode node);
/// `nodes` with the inputs and constants that they read, and no outputs yet.
Part part_of(Nodes nodes);

}  // namespace smelt::provider

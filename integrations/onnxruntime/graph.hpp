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
/// Its own name, or else its first output's.
std::string unique_name(Ort::ConstNode node);
/// Whether the name of one of `nodes`, or of a node in their subgraphs, fits a pattern of `fp32_nodes`.
bool has_match(const Nodes& nodes, std::string_view pattern);
/// `nodes` with the inputs and constants that they read, and no outputs yet.
Part part_of(Nodes nodes);

}  // namespace smelt::provider

#pragma once

#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace smelt::quantize {

/// Positions in a graph's nodes, in order.
using Products = std::vector<int>;

/// The float Convs and MatMuls of the main graph that gain from 8 bits: those with constant weights and enough channels
/// on both sides, but for classifiers and the heads whose results are joined into an output.
Products quantizable_products(const ir::Graph& graph);

inline const ir::Node& node_at(const ir::Graph& graph, int position) {
  return graph.nodes[static_cast<std::size_t>(position)];
}

/// The multiplications of a Conv or MatMul, at typical sizes.
double work_of(const ir::Graph& graph, const ir::Node& product);
/// The axis of its first factor that a product sums over, which is also the axis of its result's channels.
int channel_axis(const ir::Graph& graph, const ir::Node& product);
/// Such as "Conv '/stem/Conv'".
std::string label_of(const ir::Node& node);

/// A distinct name for each value that is no constant: its ONNX name, else one made from the node that gives it.
std::vector<std::string> tensor_labels(const ir::Graph& graph);
/// Tells models apart by their products' weights. Exports of one model at different sizes share it.
std::string fingerprint(const ir::Graph& graph);

/// The elements of a float tensor in F32. It is the tensor itself if that is their type.
Tensor as_floats(const Tensor& tensor);

}  // namespace smelt::quantize

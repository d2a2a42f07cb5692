#include "compiler/quantize/products.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"
#include "ir/analysis.hpp"
#include "passes/analysis/contraction.hpp"
#include "reference/primitives.hpp"

namespace smelt::quantize {
namespace {

// Below these a tensor core's tile is mostly padding. That leaves out stems and depthwise convolutions.
constexpr std::int64_t kLeastInputChannels = 8;
constexpr std::int64_t kLeastOutputChannels = 4;
// 255 * 127 times this fits an I32.
constexpr std::int64_t kLongestSum = 66000;

bool is_quantizable(const ir::Graph& graph, const ir::Node& node) {
  if (node.anchor() == nullptr || graph.constant(node.inputs[0]) != nullptr) return false;
  const DType dtype = graph.dtype(node.inputs[0]);
  if (dtype != DType::F32 && dtype != DType::F16 && dtype != DType::BF16) return false;
  const auto is_fixed = [&](ir::ValueId value) {
    return graph.constant(value) && reference::is_finite(*graph.constant(value));
  };
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed)) return false;
  const Dims& weights = graph.constant(node.inputs[1])->shape();
  const auto* conv = node.as<ir::Conv>();
  if (conv != nullptr ? conv->transposed : weights.size() != 2) return false;
  const std::int64_t inputs = weights[conv != nullptr ? 1 : 0];
  const std::int64_t outputs = weights[conv != nullptr ? 0 : 1];
  if (inputs < kLeastInputChannels || outputs < kLeastOutputChannels * (conv != nullptr ? conv->groups : 1))
    return false;
  const std::int64_t depth = element_count(weights) / outputs;
  return depth > 0 && depth <= kLongestSum;
}

/// Walks up from `starts` as far as the nearest products. Returns those, and the other nodes that it passed.
std::set<int> upstream_of(const ir::Graph& graph, const ir::UseIndex& uses, const std::set<int>& products,
                          std::vector<ir::ValueId> starts) {
  std::set<int> reached;
  while (!starts.empty()) {
    const int position = uses.producer(starts.back());
    starts.pop_back();
    if (position < 0 || !reached.insert(position).second || products.contains(position)) continue;
    const std::vector<ir::ValueId>& inputs = node_at(graph, position).inputs;
    starts.insert(starts.end(), inputs.begin(), inputs.end());
  }
  return reached;
}

/// A detector joins boxes and scores, whose units differ, from products that no later one averages over.
void drop_joined_heads(const ir::Graph& graph, std::set<int>& products) {
  const ir::UseIndex uses(graph);
  std::set<int> heads;
  for (const int position : upstream_of(graph, uses, products, graph.outputs)) {
    const ir::Node& node = node_at(graph, position);
    if (node.as<ir::Concat>() == nullptr) continue;
    std::vector<int> joined;
    for (const ir::ValueId piece : node.inputs) {
      const std::set<int> sources = upstream_of(graph, uses, products, {piece});
      std::vector<int> last;
      std::ranges::set_intersection(sources, products, std::back_inserter(last));
      // A residual stream has many, and is no head.
      if (last.size() == 1) joined.push_back(last.front());
    }
    const std::set<int> distinct(joined.begin(), joined.end());
    if (distinct.size() > 1) heads.insert(distinct.begin(), distinct.end());
  }
  for (const int head : heads) products.erase(head);
}

/// A classifier, or a gate after a global pool, shows calibration one value of each channel for a sample. That tells
/// little of its range, and as a small part of the work it would gain nothing.
void drop_pooled_products(const ir::Graph& graph, std::set<int>& products) {
  constexpr double kNegligibleShare = 0.01;
  const auto is_pooled = [&](int position) {
    const ir::Node& node = node_at(graph, position);
    const ir::Shape& shape = graph.shape(node.inputs[0]);
    return ir::product(std::span(shape).subspan(1)) == shape[static_cast<std::size_t>(channel_axis(graph, node))];
  };
  double all = 0;
  double pooled = 0;
  for (const int position : products) {
    const double work = work_of(graph, node_at(graph, position));
    all += work;
    pooled += is_pooled(position) ? work : 0;
  }
  if (pooled < all * kNegligibleShare) std::erase_if(products, is_pooled);
}

}  // namespace

Products quantizable_products(const ir::Graph& graph) {
  std::set<int> products;
  std::set<ir::ValueId> convolved;
  for (int position = 0; const ir::Node& node : graph.nodes) {
    if (is_quantizable(graph, node)) {
      products.insert(position);
      if (node.as<ir::Conv>() != nullptr) convolved.insert(node.inputs[0]);
    }
    ++position;
  }
  drop_joined_heads(graph, products);
  drop_pooled_products(graph, products);
  // A tensor has scales along one axis only.
  std::erase_if(products, [&](int position) {
    const ir::Node& node = node_at(graph, position);
    return node.as<ir::MatMul>() != nullptr && convolved.contains(node.inputs[0]);
  });
  return {products.begin(), products.end()};
}

double work_of(const ir::Graph& graph, const ir::Node& product) {
  // One size for all, so that which layers stay in float never depends on the shapes that a build is tuned for.
  constexpr std::int64_t kUsualSize = 256;
  const auto usual = [&](const ir::Atom& symbol) -> std::optional<ir::Expr> {
    return std::clamp(kUsualSize, symbol.bounds.low, symbol.bounds.high);
  };
  double work = 1;
  for (const ir::Shape& extents : {graph.shape(product.outputs[0]), passes::summed_extents(graph, product)}) {
    for (const ir::Expr& extent : extents) work *= static_cast<double>(ir::substitute(extent, usual).constant());
  }
  return work;
}

int channel_axis(const ir::Graph& graph, const ir::Node& product) {
  return static_cast<int>(passes::bias_axis(graph, product));
}

std::string label_of(const ir::Node& node) {
  return node.origins.empty() ? std::string(name_of(node.primitive)) : node.origins.front();
}

std::vector<std::string> tensor_labels(const ir::Graph& graph) {
  std::vector<std::string> labels(graph.values.size());
  std::set<std::string> taken;
  const auto assign = [&](ir::ValueId value, const std::string& fallback) {
    const std::string& name = graph.values[static_cast<std::size_t>(value)].name;
    const std::string stem = printable(name.empty() ? fallback : name);
    std::string label = stem;
    for (int copy = 2; !taken.insert(label).second; ++copy) label = fmt::format("{} #{}", stem, copy);
    labels[static_cast<std::size_t>(value)] = std::move(label);
  };
  for (const ir::ValueId input : graph.inputs) assign(input, "input");
  for (const ir::Node& node : graph.nodes) {
    for (const ir::ValueId output : node.outputs) assign(output, "in " + label_of(node));
  }
  return labels;
}

std::string fingerprint(const ir::Graph& graph) {
  std::uint64_t hash = 0;
  for (const ir::Node& node : graph.nodes) {
    if (node.anchor() == nullptr) continue;
    for (const ir::ValueId input : std::span(node.inputs).subspan(1)) {
      const Tensor* weights = graph.constant(input);
      if (weights == nullptr) continue;
      hash = hash_bytes({static_cast<const std::byte*>(weights->data()), weights->byte_count()}, hash);
    }
  }
  return fmt::format("{:016x}", hash);
}

Tensor as_floats(const Tensor& tensor) { return reference::converted(tensor, DType::F32); }

}  // namespace smelt::quantize

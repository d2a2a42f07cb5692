#include "onnx/facts.hpp"

#include <algorithm>

#include "base/stop.hpp"
#include "ir/analysis.hpp"
#include "onnx/tensors.hpp"
#include "reference/evaluate.hpp"
#include "smelt/error.hpp"

namespace smelt::onnx {
namespace {

using ir::Expr;
using ir::ValueId;

constexpr std::int64_t kMostTracked = 64;
// The reference evaluator is slow, so larger constants are left to the passes.
constexpr std::int64_t kMostComputed = 1 << 16;

bool has_at_most(const ir::Type& type, std::int64_t most) {
  const auto dims = static_dims(type.shape);
  if (type.kind != ir::Type::Kind::Tensor || type.dtype == DType::String || !dims) return false;
  double count = 1;
  for (const std::int64_t size : *dims) count *= static_cast<double>(size);
  return count <= static_cast<double>(most);
}

std::optional<std::vector<Expr>> all_integers(const Elements* elements, DType dtype) {
  if (elements == nullptr || is_float(dtype)) return std::nullopt;
  std::vector<Expr> integers;
  for (const auto& element : *elements) {
    if (!element) return std::nullopt;
    integers.push_back(element->numerator);
  }
  return integers;
}

}  // namespace

ir::Scalar pick(ir::BodyBuilder& b, const std::vector<Expr>& values, const Expr& position) {
  ir::Scalar picked = b.index(values.empty() ? Expr(0) : values.front());
  for (std::size_t i = 1; i < values.size(); ++i) {
    picked = select(b.non_negative(position - static_cast<std::int64_t>(i)), b.index(values[i]), picked);
  }
  return picked;
}

void Facts::update() {
  std::vector<ir::Node>& nodes = graph_->nodes;
  // The importer may take back the last node.
  absorbed_count_ = std::min(absorbed_count_, nodes.size());
  while (absorbed_count_ < nodes.size()) {
    if (!absorb(nodes[absorbed_count_])) {
      nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(absorbed_count_));
      continue;
    }
    for (const ValueId output : nodes[absorbed_count_].outputs) producers_[output] = absorbed_count_;
    ++absorbed_count_;
  }
}

bool Facts::is_computable(const ir::Node& node) const {
  const auto is_constant = [&](ValueId x) { return graph_->constant(x) != nullptr || computable_.contains(x); };
  return node.outputs.size() == 1 && node.regions().empty() && node.as<ir::HostCall>() == nullptr &&
         has_at_most(graph_->type(node.outputs.front()), kMostComputed) &&
         std::ranges::all_of(node.inputs, is_constant) && symbols_of(*graph_, node).empty();
}

bool Facts::absorb(ir::Node& node) {
  if (node.outputs.size() != 1) return true;
  const ValueId output = node.outputs.front();
  ir::ValueInfo& info = graph_->values[static_cast<std::size_t>(output)];
  const bool is_small = has_at_most(info.type, kMostTracked);
  if (is_computable(node)) {
    // Quantised weights stay bytes, so that their product can.
    const bool widens_filter = info.type.dtype == DType::I32 && info.type.rank() > 2 && !node.inputs.empty() &&
                               bits_of(graph_->dtype(node.inputs[0])) == 8;
    if (is_small && !widens_filter) {
      info.constant = compute(node);
    } else {
      computable_.insert(output);
    }
    return !info.constant;
  }
  if (!is_small || (node.as<ir::Map>() == nullptr && node.as<ir::Concat>() == nullptr)) return true;

  Elements elements = evaluate_symbolically(*graph_, node, [&](ValueId value) { return elements_so_far(value); });
  if (elements.empty() && product(info.type.shape) != 0) return true;
  const auto integers = all_integers(&(elements_[output] = std::move(elements)), info.type.dtype);
  if (!integers || std::ranges::any_of(elements_[output], [](const auto& x) { return x->may_differ; })) return true;
  if (const auto constants = ir::static_dims(*integers)) {
    info.constant = integer_tensor(info.type.dtype, *static_dims(info.type.shape), *constants);
    return false;
  }
  ir::BodyBuilder b(*graph_);
  const ir::Scalar element = pick(b, *integers, flatten(coords_of(info.type.shape), info.type.shape));
  node.primitive = ir::Map{b.finish(b.cast(element, info.type.dtype)).body};
  node.inputs.clear();
  return true;
}

std::optional<Tensor> Facts::compute(const ir::Node& node) {
  std::vector<Value> inputs;
  for (const ValueId input : node.inputs) {
    const auto tensor = constant_so_far(input);
    if (!tensor) return std::nullopt;
    inputs.emplace_back(*tensor);
  }
  try {
    ir::Bindings no_symbols;
    return std::get<Tensor>(reference::evaluate_node(*graph_, node, inputs, no_symbols).front());
  } catch (const Error& error) {
    // A failed check is the run's to report: the node may be in a branch that is never taken.
    if (error.kind() != ErrorKind::Input) throw;
    return std::nullopt;
  }
}

std::optional<Tensor> Facts::constant_so_far(ValueId value) {
  if (const Tensor* tensor = graph_->constant(value)) return *tensor;
  if (!computable_.contains(value)) return std::nullopt;
  // Not by recursion, as a chain of constants may be as long as the graph.
  const auto is_due = [&](ValueId x) { return computable_.contains(x) && !computed_.contains(x); };
  for (std::vector<ValueId> path{value}; !path.empty() && is_due(value);) {
    check_stop();
    const ir::Node& node = graph_->nodes[producers_.at(path.back())];
    if (const auto input = std::ranges::find_if(node.inputs, is_due); input != node.inputs.end()) {
      path.push_back(*input);
    } else {
      computed_.emplace(path.back(), compute(node));
      path.pop_back();
    }
  }
  return computed_.at(value);
}

const Elements* Facts::elements_so_far(ValueId value) {
  if (const auto known = elements_.find(value); known != elements_.end()) return &known->second;
  const Tensor* tensor = graph_->constant(value);
  if (tensor == nullptr || !has_at_most(graph_->type(value), kMostTracked)) return nullptr;
  return &(elements_[value] = elements_of(*tensor));
}

std::optional<Tensor> Facts::constant(ValueId value) {
  update();
  return constant_so_far(value);
}

const Elements* Facts::elements(ValueId value) {
  update();
  return elements_so_far(value);
}

std::optional<std::vector<Expr>> Facts::integers(ValueId value) {
  return all_integers(elements(value), graph_->dtype(value));
}

void Facts::record(ValueId value, const std::vector<Expr>& integers) {
  Elements& elements = elements_[value] = {};
  for (const Expr& integer : integers) elements.emplace_back(SymbolicNumber{integer, 1});
}

const ir::Node* Facts::producer(ValueId value) {
  update();
  const auto position = producers_.find(value);
  return position == producers_.end() ? nullptr : &graph_->nodes[position->second];
}

}  // namespace smelt::onnx
